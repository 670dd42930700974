"""Read a run's pronunciation lexicon, check that the model can use it, and detect changes to it."""

from dstts.config.schema import Config
from dstts.data.clips import Clips, position
from dstts.errors import ConfigError, UserError, some
from dstts.storage.checkpoint import ASSETS, Checkpoint
from dstts.text.lexicon import STORED, Lexicon
from dstts.text.pronunciations import for_model


def read_lexicon(config: Config, resumed: Checkpoint | None) -> Lexicon:
    """Read `data.lexicon`. If the file is gone, the error points to the checkpoint's copy."""
    try:
        return Lexicon.of(config.data.lexicon)
    except UserError as error:
        copy = resumed and resumed.folder / ASSETS / STORED
        remedy = f" The checkpoint has a copy: {copy}." if copy and copy.exists() else ""
        raise ConfigError(("data", "lexicon"), f"{error}{remedy}") from error


def require_no_phonemes(clips: Clips) -> None:
    """Raise an error if a transcript has `[word](/phonemes/)` markup, for a model that cannot read phonemes.

    Dropping those clips instead would lose exactly the words that the user wants the model to learn.
    """
    for index, (_, _, text, _, _) in enumerate(clips.identities()):  # Making millions of `Clip`s takes seconds.
        if b"](" not in text:
            continue
        try:
            for_model(text.decode(errors="replace"), reads_phonemes=False)
        except UserError as error:
            clip = clips[index]
            raise UserError(f"{position(clip.source, clip.line, clip.name)}: {error}") from error


def lexicon_changes(lexicon: Lexicon, resumed: Checkpoint | None) -> list[str]:
    """Return a warning if the lexicon differs from the one in the resumed checkpoint.

    The trainer reports separately which clips this affects.
    """
    if resumed is None:
        return []
    earlier = Lexicon.stored_in(resumed.assets())
    words = sorted({word for word, _ in earlier.entries.items() ^ lexicon.entries.items()})
    if not words:
        return []
    step = resumed.manifest.position.step
    return [f"the lexicon has changed since step {step}, for {some(words)}. Only later checkpoints get the new one."]
