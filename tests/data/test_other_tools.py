"""Test datasets as other tools write them, and recordings with the faults that those tools leave."""

import json
import struct

import numpy as np
import pytest
import soundfile

from dstts.config.data import Data
from dstts.data.dataset import make_dataset, read_listings
from dstts.data.readers import locator
from tests.data.folders import Sound, read, sounds, write

A, B, C = TEXTS = ("The kettle is on.", "Tea will be ready soon.", "Bring two cups, please!!")
CHINESE = ("水开了，请等3分钟。", "茶快好了。", "请拿2个杯子。")
SPELT = ("水开了，请等三分钟。", "茶快好了。", "请拿两个杯子。")
LONG = {"story.wav": Sound(9)}


def table(form, texts=TEXTS, others=TEXTS):
    cells = enumerate(zip("abc", texts, others, strict=True))
    return "".join(form.format(n=n, id=i, text=t, other=o, start=3 * n, end=3 * n + 2) + "\n" for n, (i, t, o) in cells)


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "file,start,end,text\n" + table('story.wav,{start}.0,{end}.0,"{text}"')},
        {"metadata.csv": "file|start_ms|end_ms|text\n" + table("story.wav|{start}000|{end}000|{text}")},
        {"metadata.csv": table("story.wav|0:0{start}.0|0:0{end}.0|{text}")},
        {"metadata.jsonl": table('{{"audio": "story.wav", "begin": {start}, "end": {end}, "text": "{text}"}}')},
        {"story.txt": table("{start}.000000\t{end}.000000\t{text}")},
        {"story.srt": table("{n}\n00:00:0{start},000 --> 00:00:0{end},000\n<i>{text}</i>\n")},
        {"story.vtt": "WEBVTT\n\n" + table("00:0{start}.000 --> 00:0{end}.000 align:start\n{text}\n")},
        {"story.txt": "Detected language: English\n" + table("[00:0{start}.000 --> 00:0{end}.000]  {text}")},
        {"story.txt": table("[00:00:0{start}.000 --> 00:00:0{end}.000]   {text}")},
        {"story.txt": table("[{start}.00s -> {end}.00s] {text}")},
        {
            "story.ass": "[Script Info]\n[Events]\n"
            + table("Dialogue: 0,0:00:0{start}.00,0:00:0{end}.00,A,,0,0,0,,{text}")
        },
        {
            "wav.scp": "r sox story.wav -t wav - |",
            "segments": table("u{n} r {start} {end}"),
            "text": table("u{n} {text}"),
        },
    ],
)
def test_times_are_segments(tmp_path, files):
    clips = read(write(tmp_path, files | LONG)).clips
    assert [(clip.text, clip.audio.offset, clip.audio.seconds) for clip in clips] == [(A, 0, 2), (B, 3, 2), (C, 6, 2)]


def test_the_times_of_clips_that_are_cut_already_are_not_used(tmp_path):
    listing = read(
        write(tmp_path, {"metadata.csv": "file|start|end|text\n" + table("{id}|{start}|{end}|{text}")} | sounds())
    )
    assert [(clip.audio.offset, clip.audio.seconds) for clip in listing.clips] == [(0, 0.5)] * 3
    assert "cut already" in listing.notes[0]


FORMS = {  # the files, and the first clip's text, speaker and language
    "a count of characters": ({"list.txt": table("{id}|{text}|{other}", others=map(len, TEXTS))}, (A, "default", "en")),
    "no speaker": ({"voice.list": table("wavs/{id}.wav||ZH|{text}", CHINESE)}, (CHINESE[0], "default", "zh")),
    "a country's code": ({"voice.list": table("{id}|ann|KR|{text}")}, (A, "ann", "ko")),
    "languageID": ({"metadata.csv": "file|text|languageID\n" + table("{id}|{text}|de")}, (A, "default", "de")),
    "a source": ({"metadata.jsonl": table('{{"audio": "{id}", "text": "{text}", "source": "ann"}}')}, (A, "ann", "en")),
    "melotts": (
        {"metadata.list.cleaned": table("wavs/{id}.wav|ZH|ZH|{text}|_ sh ui _|0 3 3 0|1 2 1", CHINESE)},
        (CHINESE[0], "ZH", "zh"),
    ),
    "lang.txt": ({"metadata_train.csv": table("{id}|{text}"), "lang.txt": "de\n"}, (A, "default", "de")),
    "kaldi": (
        {"wav.scp": table("u{n} wavs/{id}.wav"), "text": table("u{n} {text}"), "utt2spk": table("u{n} ann")},
        (A, "ann", "en"),
    ),
    "librispeech": ({"wavs/11-5.trans.txt": table("{id} {text}")}, (A, "11", "en")),
    "json for each": (
        {f"wavs/{i}.json": json.dumps({"text": A, "speaker": "S1", "start": 70, "end": 80}) for i in "abc"},
        (A, "S1", "en"),
    ),
    "a folder of its own": ({"asr/voice.list": table("D:\\work\\{id}.wav|ann|EN|{text}")}, (A, "ann", "en")),
    "normalised without spaces": (
        {"metadata.csv": table("{id}|{other}|{text}", SPELT, CHINESE)},
        (SPELT[0], "default", "en"),
    ),
    "a translation": (
        {"t.txt": table("{id}|{other}|{text}|{text}|2.1|Water, at last!", SPELT, CHINESE)},
        (SPELT[0], "default", "en"),
    ),
    "festival": ({"etc/txt.done.data": table('( {id} "{text}" )')}, (A, "default", "en")),
    "one long line": (
        {"metadata.json": json.dumps([{"clip": i, "text": A, "x": "y" * 40_000} for i in "abc"])},
        (A, "default", "en"),
    ),
    "an unknown name": ({"list.psv": "take|text|speaker\n" + table("{id}|{text}|ann")}, (A, "ann", "en")),
    "invisible marks": ({"metadata.csv": table("\u200f{id}|{text}")}, (A, "default", "en")),
    "html": ({"metadata.csv": table("{id}|<b>The</b>&nbsp;kettle is on.")}, (A, "default", "en")),
}


@pytest.mark.parametrize("form", FORMS)
def test_columns_and_layouts_go_by_their_meaning(tmp_path, form):
    files, expected = FORMS[form]
    first, _, _ = read(write(tmp_path, files | sounds())).clips
    assert (first.text, first.speaker, first.language) == expected


@pytest.mark.parametrize(("part", "speaker"), [("", "11"), ("dev", "12"), ("dev/transcripts.txt", "12")])
def test_multilingual_librispeech_gives_speakers_and_the_language(tmp_path, part, speaker):
    files = {"metainfo.txt": "SPEAKER | GENDER\n11 | F\n"}
    for split, who in (("train", 11), ("dev", 12)):
        files[f"{split}/transcripts.txt"] = table(f"{who}_5_00000{{n}}\t{{text}}")
        files[f"{split}/segments.txt"] = table(f"{who}_5_00000{{n}}\tbook.mp3\t{{start}}\t{{end}}")
        files |= sounds(f"{split}/audio/{who}/5/{who}_5_00000{{}}.flac", "012")
    clips = read(write(tmp_path / "mls_german_opus", files) / part).clips
    assert [(clip.text, clip.speaker, clip.language) for clip in clips] == [(text, speaker, "de") for text in TEXTS]


def test_names_that_differ_in_case_are_one_speaker_in_all_datasets(tmp_path):
    for name, speakers in {"one": ("ann", "ANN", "bo"), "two": ("Bo", "Ann", "BO")}.items():
        write(
            tmp_path / name,
            {"metadata.csv": "file|text|speaker\n" + table("{id}|{text}|{other}", others=speakers)} | sounds(),
        )
    listings = read_listings(Data(train=[tmp_path / "one", tmp_path / "two"]))
    assert {clip.speaker for clip in listings.training_clips} == {"ann", "bo"}


def test_recordings_without_a_row_are_counted(tmp_path):
    (note,) = read(write(tmp_path, {"metadata.csv": table("{id}|{text}")} | sounds(names="abcde"))).notes
    assert note.startswith("2 recording(s)")
    assert "dstts segment" in note


def test_held_out_audio_is_not_trained_on_under_any_name(tmp_path):
    write(tmp_path / "train", {"metadata.csv": table("{id}|{text}")} | sounds())
    write(tmp_path / "eval", {"metadata.csv": f"x|{A}"} | sounds(names="x"))

    def dataset(held_out):
        config = Data(train=tmp_path / "train", eval=tmp_path / held_out)
        return make_dataset(read_listings(config), config)

    assert [clip.text for clip in dataset("eval").training] == [B, C]
    assert (dataset("train").training_clips, len(dataset("train").clips)) == (2, 3)


def test_faulty_recordings_are_mended_or_rejected(tmp_path):
    samples = Sound().samples()
    for name, audio in {
        "zeros": 0 * samples,
        "scale": 32767 * samples,
        "inverted": np.outer(samples, [1, -1]),
        "whole": samples,
    }.items():
        soundfile.write(tmp_path / f"{name}.wav", audio, 8000, "FLOAT")
    whole = (tmp_path / "whole.wav").read_bytes()
    at = whole.index(b"data") + 4
    for name, size in {"unfinished": 0, "piped": 2**32 - 1}.items():
        (tmp_path / f"{name}.wav").write_bytes(whole[:at] + struct.pack("<I", size) + whole[at + 4 :])
    (tmp_path / "cut.wav").write_bytes(whole[:10_000])
    listing = read(
        write(tmp_path, {"metadata.csv": "".join(f"{path.name}|{A}\n" for path in sorted(tmp_path.iterdir()))})
    )

    assert [clip.name for clip in listing.clips] == ["inverted.wav", "piped.wav", "unfinished.wav", "whole.wav"]
    for clip in listing.clips:
        np.testing.assert_allclose(clip.audio.read(8000), samples, atol=1e-6)
    for row, reason in zip(listing.rejected, ("cut off", "divide them by 32768", "silent"), strict=True):
        assert reason in row.reason


def test_finding_a_moved_file_looks_at_few_of_its_namesakes(tmp_path, monkeypatch):
    write(tmp_path, {f"u{n}/take/audio.wav": b"" for n in range(200)})
    finder = locator.Locator(tmp_path)
    looked_at = []
    folders = locator._folders
    finder.find("/old/u0/take/audio.wav")
    monkeypatch.setattr(locator, "_folders", lambda path: looked_at.append(path) or folders(path))
    assert finder.find("/old/u77/take/audio.wav")[0] == str(tmp_path / "u77/take/audio.wav")
    assert len(looked_at) == 2
