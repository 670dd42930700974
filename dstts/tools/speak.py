"""What `dstts speak` writes: one file for a text or a document, or a folder of numbered takes for a script."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dstts import files
from dstts.audio.files import require_writable
from dstts.console import Bar, Console
from dstts.errors import UserError, some
from dstts.synthesis import Synthesizer, require_speakable, require_speed
from dstts.synthesis.documents import require_document, require_outputs
from dstts.synthesis.speech import Speech
from dstts.synthesis.voices import require_voice_file
from dstts.text.lexicon import Lexicon

_FEWEST_FOR_A_BAR = 10  # sentences


@dataclass
class SpeakRequest:
    """What to say: one of `text`, `file` and `lines`. All that needs no model is checked before the model is loaded."""

    text: str | None
    file: Path | None
    lines: Path | None
    voices: list[str]
    language: str | None
    lexicon: Path | None

    def print_readings(self, load: Callable[[], Synthesizer]) -> None:
        options = self._reading_options()
        if self.file:
            pieces = load().read_file(self.file, **options)
        else:
            texts = files.read_lines(self.lines) if self.lines else [self.text or ""]
            synthesizer = load()
            pieces = [piece for text in texts for piece in synthesizer.read(text, **options)]
        for piece in pieces:
            print(piece)

    def write(
        self,
        load: Callable[[], Synthesizer],
        out: Path,
        subtitles: Path | None,
        keep_voice: Path | None,
        overwrite: bool,
        options: dict[str, Any],
    ) -> None:
        takes = plan_takes(self.lines, out) if self.lines else {out: self.text or ""}
        inputs = [self.voices, self.file, self.lexicon]
        for path, text in takes.items():
            require_outputs(path, subtitles, options["loudness"], overwrite, inputs)
            require_speakable(text)
        require_speed(options["speed"])
        if keep_voice:
            require_voice_file(keep_voice, overwrite)
        if self.file:
            require_document(self.file)
        options = options | self._reading_options()
        synthesizer = load()
        with ExitStack() as on_success:
            if keep_voice:  # It gets its name only after the speech has been written.
                draft = on_success.enter_context(files.drafting(keep_voice))
                draft.write_bytes(synthesizer.clone(self.voices).to_bytes())
            if self.lines:
                speak_script(synthesizer, takes, overwrite, **options)
                return
            if self.file:
                with sentence_progress() as advance:
                    options |= {"subtitles": subtitles, "overwrite": overwrite, "on_sentence": advance}
                    synthesizer.speak_file(self.file, out, **options)
            else:
                speech = speak_with_progress(synthesizer, takes[out], **options)
                speech.save(out, overwrite=overwrite)
                if subtitles:
                    speech.save_subtitles(subtitles, overwrite=overwrite)
            print(*filter(None, [out, subtitles]), sep="\n")

    def _reading_options(self) -> dict[str, Any]:
        return {"voice": self.voices, "language": self.language, "lexicon": Lexicon.of(self.lexicon)}


def plan_takes(script: Path, folder: Path) -> dict[Path, str]:
    """Return each line of a script by the file that it becomes."""
    return {folder / f"{number:04}.wav": line for number, line in enumerate(files.read_lines(script), start=1)}


def speak_script(synthesizer: Synthesizer, takes: Mapping[Path, str], overwrite: bool, **options: Any) -> None:
    """Write a file for each line. Nothing is deleted, and earlier takes are replaced only once all lines are done."""
    spoken = _with_something_to_say(synthesizer, takes, options)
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
    synthesizer: Synthesizer, takes: Mapping[Path, str], options: Mapping[str, Any]
) -> dict[Path, str]:
    spoken = {}
    for number, (path, line) in enumerate(takes.items(), start=1):
        if synthesizer.read(line, language=options["language"], voice=options["voice"], lexicon=options["lexicon"]):
            spoken[path] = line
        else:
            warnings.warn(
                f"line {number} has nothing to pronounce, and gets no {path.name}: {line!r:.80}", stacklevel=1
            )
    if not spoken:
        raise UserError("no line holds anything that the model can pronounce.")
    return spoken


@contextmanager
def sentence_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield an `on_sentence` that shows a progress bar if the text is long."""
    with ExitStack() as stack:
        bars: list[Bar] = []

        def advance(done: int, total: int) -> None:
            if total >= _FEWEST_FOR_A_BAR:
                if not bars:
                    bars.append(stack.enter_context(Console(visible=True).progress("speaking, sentence", total)))
                bars[0].advance(1)

        yield advance


def speak_with_progress(synthesizer: Synthesizer, text: str, **options: Any) -> Speech:
    with sentence_progress() as advance:
        return synthesizer.speak(text, on_sentence=advance, **options)


def _numbered_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.wav") if re.fullmatch(r"[0-9]{4}|[1-9][0-9]{4,5}", path.stem))
