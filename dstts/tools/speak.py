"""What `dstts speak` writes: one file for a text, or a folder of numbered takes for a script."""

import re
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dstts import files
from dstts.audio.files import require_writable
from dstts.console import Bar, Console
from dstts.errors import UserError, some
from dstts.synthesis import Synthesizer, require_speakable
from dstts.synthesis.speech import Speech

_FEWEST_FOR_A_BAR = 10  # sentences


def plan_takes(text: str | None, script: Path | None, out: Path, voices: list[str], overwrite: bool) -> dict[Path, str]:
    """Each file with its text. All that can be checked without the model is checked here."""
    if script:
        takes = {out / f"{number:04}.wav": line for number, line in enumerate(files.read_lines(script), start=1)}
    else:
        takes = {out: text or ""}
    references = {Path(voice).resolve() for voice in voices}
    for path in takes:
        if path.resolve() in references:
            raise UserError(f"{path} is the voice to imitate, and is never replaced. Choose another --out.")
        require_writable(path, overwrite)
    for words in takes.values():
        require_speakable(words)
    return takes


def speak_script(synthesizer: Synthesizer, takes: Mapping[Path, str], overwrite: bool, **options: Any) -> None:
    """Write a file for each line. Nothing is deleted, and earlier takes are replaced only once all lines are done."""
    spoken = _with_something_to_say(synthesizer, takes, options["language"])
    folder = next(iter(takes)).parent
    if any(path.exists() for path in spoken):
        with files.writing(folder), files.scratch(folder) as drafts:
            with Console(visible=True).progress("speaking, line", len(spoken)) as bar:
                for path, line in spoken.items():
                    synthesizer.speak(line, **options).save(drafts / path.name)
                    bar.advance(1)
            for path in spoken:
                require_writable(path, overwrite)  # It may have changed in the meantime.
            for path in spoken:
                files.publish(drafts / path.name, path)
                print(path, flush=True)
    else:
        for path, line in spoken.items():
            speak_with_progress(synthesizer, line, **options).save(path, overwrite=overwrite)
            print(path, flush=True)
    if others := [path.name for path in _numbered_files(folder) if path not in spoken]:
        warnings.warn(f"{folder} also holds {some(others)}, which this script did not make.", stacklevel=1)


def _with_something_to_say(
    synthesizer: Synthesizer, takes: Mapping[Path, str], language: str | None
) -> dict[Path, str]:
    spoken = {}
    for number, (path, line) in enumerate(takes.items(), start=1):
        if synthesizer.read(line, language=language):
            spoken[path] = line
        else:
            warnings.warn(
                f"line {number} has nothing to pronounce, and gets no {path.name}: {line!r:.80}", stacklevel=1
            )
    if not spoken:
        raise UserError("no line holds anything that the model can pronounce.")
    return spoken


def speak_with_progress(synthesizer: Synthesizer, text: str, **options: Any) -> Speech:
    with ExitStack() as stack:
        bars: list[Bar] = []

        def advance(done: int, total: int) -> None:
            if total >= _FEWEST_FOR_A_BAR:
                if not bars:
                    bars.append(stack.enter_context(Console(visible=True).progress("speaking, sentence", total)))
                bars[0].advance(1)

        return synthesizer.speak(text, on_sentence=advance, **options)


def _numbered_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.wav") if re.fullmatch(r"[0-9]{4}|[1-9][0-9]{4,5}", path.stem))
