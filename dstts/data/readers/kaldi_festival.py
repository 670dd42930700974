"""Lists in the forms of older speech toolkits: Kaldi's tables, and Festival's prompts."""

import re
from collections.abc import Iterator
from pathlib import Path

from dstts.config.data import Source
from dstts.data.readers.locator import Locator, audio_ending
from dstts.data.readers.rows import Line, ListFile, Row, TextFile

KALDI_AUDIO, KALDI_TEXT = "wav.scp", "text"
_PROMPT = re.compile(r'\s*\(\s*(\S+)\s+"(.*)"\s*\)\s*')


def read_kaldi(folder: Path, source: Source, language: str, locator: Locator) -> ListFile:
    def table(name: str) -> dict[str, str]:
        lines = TextFile(folder / name, source.encoding, language) if (folder / name).is_file() else ()
        return dict(_keyed(text) for _, text in lines)

    texts = TextFile(folder / KALDI_TEXT, source.encoding, language)
    recordings, speakers, segments = table(KALDI_AUDIO), table("utt2spk"), table("segments")

    def rows() -> Iterator[Row]:
        for number, line in texts:
            name, text = _keyed(line)
            recording, start, end, *_ = *segments.get(name, name).split(), "", ""
            audio = recordings.get(recording, "")
            if audio.endswith("|"):  # A command, which is never run. The file that it converts can be read directly.
                audio = next(filter(audio_ending, audio.split()), "")
            # Without speakers, Kaldi wants each utterance to be its own.
            speaker = "" if speakers.get(name) == name else speakers.get(name, "")
            problem = "" if audio else f"{KALDI_AUDIO} names no audio file for {recording}."
            yield Row(number, audio, text, speaker, offset=start, end="" if end == "-1" else end, problem=problem)

    mapping = {"audio": KALDI_AUDIO, "text": KALDI_TEXT} | ({"speaker": "utt2spk"} if speakers else {})
    mapping |= {"offset": "segments"} if segments else {}
    return ListFile("kaldi", texts.path, mapping, rows(), locator, texts.notes)


def is_festival(sample: list[Line]) -> bool:
    return 2 * sum(bool(_PROMPT.fullmatch(text)) for _, text in sample) > len(sample)


def read_festival(file: TextFile, locator: Locator) -> ListFile:
    def row(number: int, line: str) -> Row:
        found = _PROMPT.fullmatch(line)
        if found:
            return Row(number, found[1], found[2].replace('\\"', '"').strip())
        return Row(number, line[:40], problem='it is not of the form ( name "text" ).')

    mapping = {"audio": "each prompt's name", "text": "its quoted text"}
    return ListFile("festival", file.path, mapping, (row(*line) for line in file), locator, file.notes)


def _keyed(line: str) -> tuple[str, str]:
    key, *rest = line.split(maxsplit=1)
    return key, "".join(rest).strip()
