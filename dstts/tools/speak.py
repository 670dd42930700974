"""Implement `dstts speak`, which writes one audio file for a text or a document, or one for each line of a file."""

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
from dstts.errors import UserError, short_list
from dstts.synthesis import Synthesizer, require_speakable, require_speed
from dstts.synthesis.documents import require_document, require_outputs
from dstts.synthesis.voices import require_voice_file
from dstts.text.lexicon import Lexicon

_FEWEST_FOR_A_BAR = 10  # sentences


@dataclass
class SpeakRequest:
    """Hold what `dstts speak` is asked to say, and in which voice. Exactly one of `text`, `file` and `lines` is set."""

    text: str | None
    file: Path | None
    lines: Path | None
    voices: list[str]
    language: str | None
    lexicon: Path | None

    def print_readings(self, load: Callable[[], Synthesizer]) -> None:
        """Print the normalised text or phonemes of each sentence, without generating audio."""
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
        """Generate and write the audio. Everything that needs no model is checked before the model is loaded."""
        texts_by_path = _texts_by_output(self.lines, out) if self.lines else {out: self.text or ""}
        inputs = [self.voices, self.file, self.lexicon]
        for path, text in texts_by_path.items():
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
            if keep_voice:  # The voice file gets its final name only after the speech has been written.
                draft = on_success.enter_context(files.drafting(keep_voice))
                draft.write_bytes(synthesizer.clone(self.voices).to_bytes())
            if self.lines:
                _speak_lines(synthesizer, texts_by_path, overwrite, options)
                return
            with _sentence_progress() as advance:
                if self.file:
                    options |= {"subtitles": subtitles, "overwrite": overwrite}
                    synthesizer.speak_file(self.file, out, on_sentence=advance, **options)
                else:
                    speech = synthesizer.speak(texts_by_path[out], on_sentence=advance, **options)
                    speech.save(out, overwrite=overwrite)
                    if subtitles:
                        speech.save_subtitles(subtitles, overwrite=overwrite)
            print(*filter(None, [out, subtitles]), sep="\n")

    def _reading_options(self) -> dict[str, Any]:
        return {"voice": self.voices, "language": self.language, "lexicon": Lexicon.of(self.lexicon)}


def _texts_by_output(script: Path, folder: Path) -> dict[Path, str]:
    """Map each numbered output file to the line of the script that it will contain."""
    return {folder / f"{number:04}.wav": line for number, line in enumerate(files.read_lines(script), start=1)}


def _speak_lines(
    synthesizer: Synthesizer, texts_by_path: Mapping[Path, str], overwrite: bool, options: dict[str, Any]
) -> None:
    """Write an audio file for each line. Existing files are replaced only after all lines have been generated."""
    spoken = _with_something_to_say(synthesizer, texts_by_path, options)
    folder = next(iter(texts_by_path)).parent
    speeches = zip(spoken, synthesizer.speak_each(spoken.values(), **options), strict=True)
    if any(path.exists() for path in spoken):
        with files.writing(folder), files.scratch(folder) as drafts:
            with Console(visible=True).progress("speaking, line", len(spoken)) as bar:
                for path, speech in speeches:
                    speech.save(drafts / path.name)
                    bar.advance(1)
            for path in spoken:
                require_writable(path, overwrite)  # The file may have changed in the meantime.
            for path in spoken:
                files.publish(drafts / path.name, path)
                print(path, flush=True)
    else:
        for path, speech in speeches:
            speech.save(path, overwrite=overwrite)
            print(path, flush=True)
    if others := [path.name for path in _numbered_files(folder) if path not in spoken]:
        warnings.warn(f"{folder} also holds {short_list(others)}, which this script did not make.", stacklevel=1)


def _with_something_to_say(
    synthesizer: Synthesizer, texts_by_path: Mapping[Path, str], options: Mapping[str, Any]
) -> dict[Path, str]:
    """Return the lines that the model can pronounce, and warn about each of the others."""
    spoken = {}
    for path, line in texts_by_path.items():
        if synthesizer.read(line, language=options["language"], voice=options["voice"], lexicon=options["lexicon"]):
            spoken[path] = line
        else:
            warnings.warn(f"the line {line!r:.80} has nothing to pronounce, and gets no {path.name}.", stacklevel=1)
    if not spoken:
        raise UserError("no line holds anything that the model can pronounce.")
    return spoken


@contextmanager
def _sentence_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield an `on_sentence` callback that shows a progress bar if the text is long."""
    with ExitStack() as stack:
        bars: list[Bar] = []

        def advance(done: int, total: int) -> None:
            if total >= _FEWEST_FOR_A_BAR:
                if not bars:
                    bars.append(stack.enter_context(Console(visible=True).progress("speaking, sentence", total)))
                bars[0].advance(1)

        yield advance


def _numbered_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.wav") if re.fullmatch(r"[0-9]{4}|[1-9][0-9]{4,5}", path.stem))
