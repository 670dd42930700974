"""Read the transcript files of Kaldi, Festival and Multilingual LibriSpeech."""

import re
from collections.abc import Iterator
from pathlib import Path

from dstts.config.data import Source
from dstts.data.readers.locator import Locator, audio_ending
from dstts.data.readers.rows import Line, ListFile, Row, TextFile
from dstts.text.languages import language_code

KALDI_AUDIO = "wav.scp"
KALDI_TEXT = "text"
MLS_TEXT = "transcripts.txt"
_MLS_ID = re.compile(r"(\d+)_(\d+)_\d+")  # the speaker, the book and the clip
_PROMPT = re.compile(r'\s*\(\s*(\S+)\s+"(.*)"\s*\)\s*')


def read_kaldi(folder: Path, source: Source, language: str, locator: Locator) -> ListFile:
    """Read a Kaldi data folder: its `text` and `wav.scp`, and its `utt2spk` and `segments` if it has them."""

    def table(name: str) -> dict[str, str]:
        lines = TextFile(folder / name, source.encoding, language) if (folder / name).is_file() else ()
        return dict(_split_key(text) for _, text in lines)

    texts = TextFile(folder / KALDI_TEXT, source.encoding, language)
    recordings = table(KALDI_AUDIO)
    speakers = table("utt2spk")
    segments = table("segments")

    def rows() -> Iterator[Row]:
        for number, line in texts:
            name, text = _split_key(line)
            recording, start, end, *_ = [*segments.get(name, name).split(), "", ""]
            audio = recordings.get(recording, "")
            if audio.endswith("|"):  # This is a command. It is never run, but its input file can be read directly.
                audio = next(filter(audio_ending, audio.split()), "")
            # Where the speakers are unknown, Kaldi lists each utterance as its own speaker.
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
        if found := _PROMPT.fullmatch(line):
            return Row(number, found[1], found[2].replace('\\"', '"').strip())
        return Row(number, line[:40], problem='it is not of the form ( name "text" ).')

    mapping = {"audio": "each prompt's name", "text": "its quoted text"}
    return ListFile("festival", file.path, mapping, (row(*line) for line in file), locator, file.notes)


def is_mls(path: Path, sample: list[Line]) -> bool:
    found = _MLS_ID.match(sample[0][1])
    return bool(found and path.name == MLS_TEXT and (path.parent / "audio" / found[1] / found[2]).is_dir())


def read_mls(file: TextFile, locator: Locator) -> ListFile:
    """Read a Multilingual LibriSpeech transcript file, taking the language from a folder name like mls_german_opus."""
    folders = re.findall(r"/mls_([a-z]+)", str(file.path))
    language = language_code(folders[-1]) if folders else ""

    def row(number: int, line: str) -> Row:
        name, text = _split_key(line)
        if found := _MLS_ID.fullmatch(name):
            return Row(number, f"audio/{found[1]}/{found[2]}/{name}", text, found[1], language)
        return Row(number, line[:40], problem="it does not begin with an id of the form SPEAKER_BOOK_CLIP.")

    mapping = {"audio": "each line's id", "text": "the rest of the line", "speaker": "the start of the id"}
    return ListFile("mls", file.path, mapping, (row(*line) for line in file), locator, file.notes)


def _split_key(line: str) -> tuple[str, str]:
    key, *rest = line.split(maxsplit=1)
    return key, "".join(rest).strip()
