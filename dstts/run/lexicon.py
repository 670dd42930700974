"""A run's lexicon: reading it, checking that the model can use it, and noticing that it has changed."""

from dstts.config.schema import Config
from dstts.data.clips import Clips, position
from dstts.errors import ConfigError, UserError, some
from dstts.storage.checkpoint import ASSETS, Checkpoint
from dstts.text.lexicon import STORED, Lexicon
from dstts.text.pronunciations import for_model


def read_lexicon(config: Config, resumed: Checkpoint | None) -> Lexicon:
    """Read `data.lexicon`. If the file is gone, the error points to the checkpoint's copy."""
    path = config.data.lexicon
    try:
        return Lexicon.of(path)
    except UserError as error:
        copy = resumed and resumed.folder / ASSETS / STORED
        remedy = f" The checkpoint has a copy: {copy}." if copy and copy.exists() else ""
        raise ConfigError(("data", "lexicon"), f"{error}{remedy}") from error


def require_no_phonemes(clips: Clips) -> None:
    """Refuse phonemes for a model that reads none. Leaving those clips out would lose the very words in question."""
    for index, (_, _, text, _, _) in enumerate(clips.identities()):  # Making millions of `Clip`s takes seconds.
        if b"](" not in text:
            continue
        clip = clips[index]
        try:
            for_model(text.decode(errors="replace"), reads_phonemes=False)
        except UserError as error:
            raise UserError(f"{position(clip.source, clip.line, clip.name)}: {error}") from error


def lexicon_changes(lexicon: Lexicon, resumed: Checkpoint | None) -> list[str]:
    """Return a warning if the lexicon is not the checkpoint's. The trainer names the clips that this affects."""
    if resumed is None:
        return []
    earlier = Lexicon.stored_in(resumed.assets())
    words = sorted({word for word, _ in earlier.entries.items() ^ lexicon.entries.items()})
    if not words:
        return []
    step = resumed.manifest.position.step
    return [f"the lexicon has changed since step {step}, for {some(words)}. Only later checkpoints get the new one."]
