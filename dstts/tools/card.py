"""Write an export's README.md as a Hugging Face model card, which reveals no local path and no transcript."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from dstts.api.registry import family_named
from dstts.errors import short_list
from dstts.evaluation import records, summary
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import NATIVE, Model
from dstts.storage.origin import Origin
from dstts.text.languages import primary_language
from dstts.text.lexicon import STORED

_MAX_LISTED = 20


def model_card(checkpoint: Checkpoint, model: Model, format: str, has_recordings: bool) -> str:
    """Return the Markdown text of an export's model card. `model.recordings` are the clips that the export omits."""
    name = checkpoint.config.family
    step = checkpoint.manifest.position.step
    origin = _origin(checkpoint)
    languages = model.config.get("languages", ())
    voices = list(model.config.get("voices", ()))
    header: dict[str, Any] = {"pipeline_tag": "text-to-speech", "tags": ["dstts", name]}
    header |= {"language": list(dict.fromkeys(map(primary_language, languages)))} if languages else {}
    header |= origin.licence if origin else {}
    header |= {"base_model": origin.name} if origin and origin.on_hub else {}
    blocks = [
        f"---\n{yaml.safe_dump(header, sort_keys=False, allow_unicode=True)}---",
        f"# A {_escape(name)} model",
        f"It was {origin_phrase(checkpoint)} with dstts, for {step:,} step(s). Its weights are in fp32.",
        *_listed("Voices", voices),
        *_listed("Languages", languages),
        *_recordings(model, has_recordings),
        *_lexicon(model),
        "## Use",
        *_use(name, format, voices, needs_reference=bool(model.recordings) and not voices),
        "## Scores",
        *_scores(checkpoint),
        "## Licence",
        *_licence(origin, family_named(name).notice),
    ]
    return "\n\n".join(blocks) + "\n"


def origin_phrase(checkpoint: Checkpoint) -> str:
    """Return the model card's phrase for how the run started: "fine-tuned from X" or "trained from scratch"."""
    origin = _origin(checkpoint)
    return f"fine-tuned from {_escape(origin.name)}" if origin else "trained from scratch"


def _origin(checkpoint: Checkpoint) -> Origin | None:
    base = checkpoint.config.model.get("base")
    return checkpoint.manifest.origin or (Origin.named(base) if base else None)


def _recordings(model: Model, has_recordings: bool) -> Iterator[str]:
    if has_recordings:
        yield "**This export holds recordings:** for each voice, one clip of the training data and its transcript."
    elif model.recordings:
        yield (
            "It clones a voice from a reference clip, and comes without any. Give one with `--voice`. "
            "Any scores below were measured with a reference."
        )


def _lexicon(model: Model) -> Iterator[str]:
    if STORED in model.files:
        yield f"It reads some words as `{STORED}` says. Anyone who gets the export can see those words."


def _listed(title: str, names: Sequence[str]) -> list[str]:
    return [f"{title}: {short_list(list(map(_escape, names)), _MAX_LISTED)}."] if names else []


def _use(family: str, format: str, voices: Sequence[str], needs_reference: bool) -> Iterator[str]:
    if format != NATIVE:
        yield f"It has the format `{format}`, and replaces the upstream model's weights in that project's own tools."
    elif family_named(family).speaker is None:
        yield "It reads no text itself. Give it to `dstts speak` as `--vocoder`."
    elif needs_reference:
        yield "`MODEL` is this folder, or its id on the Hub."
        yield '    dstts speak MODEL --text "Hello there." --voice reference.wav --out hello.wav'
    else:
        voice = f" --voice={shlex.quote(voices[0])}" if len(voices) > 1 and voices[0].isprintable() else ""
        yield "`MODEL` is this folder, or its id on the Hub."
        yield f'    dstts speak MODEL --text "Hello there."{voice} --out hello.wav\n    dstts serve MODEL'
        yield '```python\nimport dstts\n\ndstts.load("MODEL").speak("Hello there.").save("hello.wav")\n```'


def _scores(checkpoint: Checkpoint) -> Iterator[str]:
    evaluations = records.before_and_after(checkpoint.folder.parent / records.FOLDER, checkpoint.manifest.position.step)
    after = evaluations.get("after")
    if after is None or not after.held_out:
        yield "This checkpoint has not been scored. `dstts evaluate` does that."
        return
    heading, *rows = summary.summary_table(evaluations)
    yield "\n".join(f"| {' | '.join(map(_escape, row))} |" for row in (heading, ["---"] * len(heading), *rows))
    count = sum(take.prompt.kind == "held-out" for take in after.takes)
    recogniser = f" The recogniser is {_escape(Path(after.recogniser).name)}." if after.recogniser else ""
    yield f"These are automatic scores, and {count} sentence(s) were held out of training for them.{recogniser}"


def _licence(origin: Origin | None, notice: str) -> Iterator[str]:
    if origin:
        stated = origin.licence.get("license_name") or origin.licence.get("license")
        if stated:
            yield f"The base's licence is {_escape(stated)}, and applies to these weights too."
        else:
            yield "The base's licence applies to these weights too. dstts has not found it: ask the base's makers."
        if notice:
            yield notice
    yield "The recordings' own terms apply as well, and so do the rights of the people whose voices these are."


def _escape(words: str) -> str:
    """Escape Markdown's special characters in a text, and put the text on one line."""
    return re.sub(r"([\\`*_\[\]<>|&#~$!])", r"\\\1", " ".join(words.split()))
