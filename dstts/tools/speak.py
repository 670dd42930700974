"""What `dstts speak` writes: one file for a text, or a folder of numbered takes for a script."""

import re
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dstts import files
from dstts.audio.files import is_synthesised, require_writable
from dstts.console import Bar, Console
from dstts.errors import UserError
from dstts.synthesis import Synthesizer, require_speakable
from dstts.synthesis.speech import Speech

_FEWEST_FOR_A_BAR = 10  # sentences


def plan_takes(text: str | None, script: Path | None, out: Path, voices: list[str], overwrite: bool) -> dict[Path, str]:
    """Each file with its text. All that can be checked without the model is checked here."""
    if script:
        takes = {out / f"{number:04}.wav": line for number, line in enumerate(files.read_lines(script), start=1)}
    else:
        takes = {out: text or ""}
    touched = dict.fromkeys([*takes, *(_earlier_takes(out) if script else ())])
    references = {Path(voice).resolve() for voice in voices}
    for path in touched:
        if path.resolve() in references:
            raise UserError(f"{path} is the voice to imitate, and is never replaced. Choose another --out.")
        require_writable(path, overwrite)
    for words in takes.values():
        require_speakable(words)
    return takes


def speak_script(synthesizer: Synthesizer, takes: Mapping[Path, str], overwrite: bool, **options: Any) -> None:
    """The takes of an earlier script go once the first new one is made, so that the two are never mixed."""
    stale = None
    for number, (path, line) in enumerate(takes.items(), start=1):
        if not synthesizer.read(line, language=options["language"]):
            warnings.warn(
                f"line {number} has nothing to pronounce, so there is no {path.name}: {line!r:.80}", stacklevel=1
            )
            continue
        speech = speak_with_progress(synthesizer, line, **options)
        if stale is None:
            stale = _earlier_takes(path.parent)
            with files.writing(path.parent):
                for earlier in stale:
                    if overwrite or is_synthesised(earlier):
                        earlier.unlink()
        speech.save(path, overwrite=overwrite)
        print(path, flush=True)
    if stale is None:
        raise UserError("no line holds anything that the model can pronounce.")


def speak_with_progress(synthesizer: Synthesizer, text: str, **options: Any) -> Speech:
    with ExitStack() as stack:
        bars: list[Bar] = []

        def advance(done: int, total: int) -> None:
            if total >= _FEWEST_FOR_A_BAR:
                if not bars:
                    bars.append(stack.enter_context(Console(visible=True).progress("speaking, sentence", total)))
                bars[0].advance(1)

        return synthesizer.speak(text, on_sentence=advance, **options)


def _earlier_takes(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.wav") if re.fullmatch(r"[0-9]{4}|[1-9][0-9]{4,5}", path.stem))
