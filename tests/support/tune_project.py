"""Provide paths and lookups for the tests of `dstts tune` that work in a folder with recs/ and voice/."""

from pathlib import Path

from tests.support.tuning import listed, record

LIST = Path("voice/dataset/metadata.csv")
LEFT_OUT = Path("voice/dataset/left_out.csv")


def transcribed(folder, texts, first=0):
    for number, text in enumerate(texts, start=first):
        record(f"{folder}/{number}.wav", [number])
        Path(f"{folder}/{number}.txt").write_text(text, "utf-8")


def texts():
    rows = listed()
    assert len(rows) == len({number for number, _, _ in rows})
    return {number: text for number, text, _ in rows}


def speakers():
    return {number: speaker for number, _, speaker in listed()}
