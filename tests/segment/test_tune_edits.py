"""Test how `dstts tune` updates its dataset when the recordings, the list or the options change."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet
import pytest
import soundfile

from dstts.audio.files import write_audio
from dstts.console import Console
from dstts.data.listing import read_dataset
from dstts.errors import UserError
from dstts.tools.segment.pieces import stamp
from dstts.tools.tune import clips, journal, summary
from dstts.tools.tune.audio_search import locate
from dstts.tools.tune.run_config import held_out_fraction, lower_held_out
from tests.api.test_hub import NAME, hub  # noqa: F401
from tests.support import tuning
from tests.support.tune_project import LEFT_OUT, LIST, speakers, texts, transcribed
from tests.support.tuning import RATE, Table, heard, listed, prepare, record, write_subtitles

pytestmark = pytest.mark.usefixtures("tune_project")


def test_a_retagged_and_renamed_recording_is_not_transcribed_again(edited, monkeypatch):
    tuning.retag("recs/talk.wav", "My talk")
    Path("recs/talk.wav").rename("recs/final.wav")
    before = LIST.read_bytes()
    monkeypatch.setattr(clips, "Whisper", None)
    assert prepare("recs").seconds[summary.LEFT_OUT_BY_USER] == pytest.approx(2.3, abs=0.1)
    assert LIST.read_bytes() == before


def test_new_rows_are_appended_to_the_list_as_the_user_left_it(edited):
    before = b'Text;Checked;Audio\r\n"Red;\r\n""green"".";yes;wavs/talk_00h00m00s330.wav\r\n\r\nTyped;;wavs/lost.wav'
    LIST.write_bytes(before)
    transcribed("recs", ["New; one."], first=4)
    prepare("recs")
    assert LIST.read_bytes() == before + b'\r\n"New; one.";;wavs/4.wav\r\n'


def test_a_changed_transcript_reaches_only_the_rows_that_the_user_left_alone(capfd):
    transcribed("recs", ["Zero.", "One.", "Two."])
    prepare("recs", language="en")
    with Table(LIST) as table:
        table.row(0)[1] = "Mine."
        table.row(1)[3] = "en-gb"
        table.rows.remove(table.row(2))
    transcribed("recs", ["Nought.", "Uno.", "Deux."])
    prepare("recs", language="en-us")
    assert [row[1:] for row in Table(LIST).rows] == [["Mine.", "voice", "en-us"], ["Uno.", "voice", "en-gb"]]
    assert "wavs/0.wav now has another transcript, but keeps your text" in capfd.readouterr().err


def test_subtitles_replace_whispers_clips_but_make_way_for_edited_ones(edited):
    write_subtitles("recs/talk.srt", [(0.5 + 4 * n, 3.2 + 4 * n, f"Line {'abcd'[n]}.") for n in range(4)])
    prepare("recs")
    assert texts() == {0: "Corrected.", 2: "Line c.", 3: "Line d."}
    assert [row[1] for row in Table(LEFT_OUT).rows] == ["Line a.", "Line b."]

    with Table(LIST) as table:
        table.row(2)[1] = "Line sea."
    write_subtitles("recs/talk.srt", [(0.5 + 4 * n, 2.6 + 4 * n, f"Line {'abcd'[n]}.") for n in range(4)])
    prepare("recs")
    assert texts() == {0: "Corrected.", 2: "Line sea.", 3: "Line d."}
    assert soundfile.info(LIST.parent / Table(LIST).row(2)[0]).duration == 2.1


def test_a_recording_that_was_moved_shifted_and_made_lossy_keeps_its_edits(edited):
    Path("recs/talk.wav").unlink()
    record("elsewhere/keynote.mp3", [0, 1, 2, 3], gain=0.5, delay=1)
    assert sum(prepare("elsewhere").seconds.values()) == pytest.approx(16, abs=0.2)
    assert texts() == edited


def test_what_is_cut_out_of_a_recording_waits_in_the_second_list_until_it_returns(edited):
    record("recs/talk.wav", [0, 1, 2, 4])
    prepare("recs")
    assert texts() == {0: "Corrected.", 2: heard(2), 4: heard(4)}
    assert Table(LEFT_OUT).numbers() == [3]
    record("recs/talk.wav", [0, 1, 2, 3])
    prepare("recs")
    assert texts() == edited


def test_clips_are_found_in_a_long_recording_after_a_passage_was_cut_out():
    pieces = np.random.default_rng(0).normal(size=(40, 20_000)).astype(np.float32)  # 10 s each
    starts = locate([(piece, 10.0 * n) for n, piece in enumerate(pieces)], np.delete(pieces, range(2, 8), 0).ravel())
    assert starts == [0, 10, *[None] * 6, *range(20, 340, 10)]


def test_a_clip_whose_file_the_user_edited_is_not_overwritten(edited):
    clip = LIST.parent / Table(LIST).row(2)[0]
    record(clip, [2], gain=0.3)
    before = clip.read_bytes()
    record("recs/talk.wav", [0, 1, 2, 3], gain=0.8)
    prepare("recs")
    assert clip.read_bytes() == before
    assert texts() == edited


def test_a_lossy_copy_beside_its_original_is_left_out(edited):
    record("recs/talk.mp3", [0, 1, 2, 3])
    assert prepare("recs").seconds[summary.OTHER] >= 16
    assert texts() == edited


def test_segments_corrected_list_is_used_in_place_of_cutting_again():
    record("recs/talk.wav", [0, 1, 2, 3])
    names = [f"wavs/talk_{stamp(0.5 + 4 * number)}.wav" for number in range(4)]
    for number, name in enumerate(names):
        record(f"recs/cut/{name}", [number])
    rows = [f"{name}|Corrected {word}.|cut" for name, word in zip(names, "abc", strict=False)]
    Path("recs/cut/metadata.csv").write_text("\n".join(["audio_file|text|speaker_name", *rows]))
    assert sum(prepare("recs").seconds.values()) == 16
    assert texts() == {0: "Corrected a.", 1: "Corrected b.", 2: "Corrected c."}


def test_a_new_clip_never_takes_the_name_of_one_that_was_added_by_hand(edited):
    record("voice/dataset/wavs/Extra.flac", [7])
    with Table(LIST) as table:
        table.rows.append(["wavs/Extra.flac", "By hand.", "voice", "en"])
    record("recs/extra.flac", [8])
    prepare("recs")
    assert texts() == edited | {7: "By hand.", 8: heard(8)}
    assert Table(LIST).row(8)[0] == "wavs/extra-2.flac"


def test_a_file_and_a_name_that_the_user_gives_after_a_kill_stay(edited, monkeypatch):
    record("recs/extra.wav", [8])
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(journal, "finish", Mock(side_effect=KeyboardInterrupt))
        prepare("recs")
    record("voice/dataset/wavs/extra.wav", [7])
    with Table(LIST) as table:
        table.rows.append(["wavs/extra.wav", "By hand.", "voice", "en"])
        table.rows = [[*row[:2], "Ann", row[3]] for row in table.rows]
    prepare("recs")
    assert set(speakers().values()) == {"Ann"}
    assert texts() == edited | {7: "By hand.", 8: heard(8)}


@pytest.mark.parametrize("as_table", [True, False])
def test_recordings_come_from_the_hub(hub, as_table):  # noqa: F811
    for number in range(3):
        record(f"{number}.wav", [number])
    hub.files = {f"{number}.wav": Path(f"{number}.wav").read_bytes() for number in range(3)}
    expected = [heard(number) for number in range(3)]
    if as_table:
        expected = ["Zero.", "One.", "Two."]
        audio = [{"bytes": content, "path": name} for name, content in hub.files.items()]
        pyarrow.parquet.write_table(pyarrow.table({"audio": audio, "text": expected}), "train.parquet")
        hub.files = {"train.parquet": Path("train.parquet").read_bytes()}
    for _ in range(2):
        assert sum(prepare(NAME).seconds.values()) == 6
        assert texts() == dict(enumerate(expected))


def test_every_file_is_accounted_for_also_inside_the_voices_own_folder():
    transcribed("recs", ["Zero."])
    transcribed("recs/ann", ["One."], first=1)
    Path("recs/talk.xyz").write_bytes(b"sound")
    write_audio(Path("recs/hello.wav"), tuning.utterance(2).astype("float32"), RATE)
    for _ in range(2):
        seconds = prepare("recs", out="recs/ann").seconds
        assert listed("recs/ann") == [(0, "Zero.", "ann"), (1, "One.", "ann")]
        assert (seconds[summary.TRANSCRIBED_BY_USER], seconds[summary.OTHER]) == (4, 2)
    reasons = Path("recs/ann/dataset/left_out.txt").read_text()
    assert "hello.wav: dstts synthesised it" in reasons
    assert "talk.xyz: its ending" in reasons


@pytest.mark.parametrize("lost", ["metadata.csv", "metadata.csv wavs", "."])
def test_a_deleted_list_is_made_again(edited, lost):
    for name in lost.split():
        path = LIST.parent / name
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    prepare("recs")
    assert texts() == {number: heard(number) for number in range(4)}


def test_a_recording_that_failed_once_is_tried_again(edited, monkeypatch):
    record("recs/second.wav", [4, 5, 6, 7])
    with monkeypatch.context() as patched:
        patched.setattr(clips, "cut", Mock(side_effect=UserError("FFmpeg says: out of memory.")))
        assert sum(prepare("recs").seconds.values()) == 32
    assert "out of memory" in Path("voice/dataset/left_out.txt").read_text()
    prepare("recs")
    assert texts() == edited | {number: heard(number) for number in range(4, 8)}


def test_other_recordings_are_refused(edited):
    transcribed("others", ["Seven.", "Eight."], first=7)
    with pytest.raises(UserError, match="made from other recordings"):
        prepare("others")


def test_another_whisper_rewrites_only_its_own_unedited_words(edited):
    prepare("recs", whisper="large")
    expected = {0: "Corrected.", 2: heard(2, "large"), 3: heard(3, "large")}
    assert texts() == expected
    record("recs/new.wav", [4])
    prepare("recs", whisper=None)
    assert texts() == expected | {4: heard(4, "large")}


@pytest.mark.parametrize(
    ("lines", "language"),
    [
        (["Der Zug kam heute wieder zu spät.", "Niemand wusste, warum."], "de"),
        (["Поезд сегодня снова опоздал.", "Никто не знал, почему это произошло."], "ru"),
        (["Red.", "Green blue."], "en"),
    ],
)
def test_the_transcripts_language_is_detected(lines, language):
    transcribed("recs", lines)
    assert prepare("recs").state.language == language
    assert {row[3] for row in Table(LIST).rows} == {language}


def test_an_unclear_language_is_asked_for():
    transcribed("recs", ["Да.", "Добро."])
    with pytest.raises(UserError, match="Give --language"):
        prepare("recs")


def test_a_version_1_folder_with_excerpts_and_unwritten_rows_is_migrated():
    record("recs/talk.wav", [0, 1, 2, 3])
    write_subtitles("recs/talk.srt", [(0.5 + 4 * n, 2.5 + 4 * n, f"Line {'abcd'[n]}.") for n in range(4)])
    entries = {}
    for number, name in enumerate(["talk", "talk-2", "talk-3", "talk-4"]):
        record(f"voice/dataset/wavs/{name}.wav", [number])
        part = f", {0.5 + 4 * number:.3f} to {2.5 + 4 * number:.3f} s"
        text = f"Line {'abcd'[number]}."
        entries[f"bytes before a new tag{part}"] = {
            **{"place": f"/gone/recs/talk.wav{part}", "transcript": text, "name": name, "speaker": "voice"},
            **{"language": "en", "texts": {f"wavs/{name}.wav": text}, "left_out": []},
            **{"seconds": 2, "in_clips": 2, "by_whisper": 0},
        }
    state = {"format": "dstts-recordings", "format_version": 1, "speaker": "voice", "language": "en"}
    state |= {"entries": entries, "unlisted": list(entries)[3:], "outdated": []}
    Path("voice/.recordings.json").write_text(json.dumps(state))
    rows = ['wavs/talk.wav|"Mine," I said.|Ann|en', "wavs/talk-3.wav|Line c.|Ann|en"]
    LIST.write_text("\n".join(["audio_file|text|speaker_name|language", *rows]))

    assert sum(prepare("recs").seconds.values()) == 16
    assert texts() == {0: '"Mine," I said.', 2: "Line c.", 3: "Line d."}
    assert read_dataset(LIST.absolute(), "en").clips[0].speaker == "Ann"
    assert Table(LIST).separator == ","


def test_a_lossy_copy_of_a_long_recording_is_left_out_under_any_name():
    record("recs/talk.wav", [0, 1, 2, 3])
    soundfile.write("recs/for mail.ogg", *soundfile.read("recs/talk.wav"))
    record("recs/as long.ogg", [4, 5, 6, 7])
    prepare("recs")
    assert sorted(texts()) == list(range(8))
    assert "for mail.ogg: it is a copy of" in Path("voice/dataset/left_out.txt").read_text()


def test_deleted_rows_stay_deleted_in_a_voice_made_from_another_ones_dataset():
    transcribed("recs", ["One two.", "Three four.", "Five six."])
    prepare("recs", language="en")
    with Table(LIST) as table:
        table.rows.remove(table.row(1))
    prepare("voice/dataset", out="second")
    assert listed("second") == [(0, "One two.", "voice"), (2, "Five six.", "voice")]
    with pytest.raises(UserError, match="the folder of another voice"):
        prepare("voice", out="third")


def test_rows_deleted_from_the_list_of_segment_stay_deleted_without_its_recording():
    names = [f"wavs/talk_{stamp(4 * number)}.wav" for number in range(3)]
    for number, name in enumerate(names):
        record(f"cut/{name}", [number])
    Path("cut/metadata.csv").write_text(f"audio_file|text\n{names[0]}|One two.\n{names[2]}|Five six.\n")
    prepare("cut", language="en")
    assert texts() == {0: "One two.", 2: "Five six."}
    assert f"{names[1]}: its row was deleted." in Path("voice/dataset/left_out.txt").read_text()


@pytest.mark.parametrize("is_tunes_own", [True, False])
def test_a_grown_dataset_holds_out_a_smaller_fraction_unless_the_user_chose_it(is_tunes_own):
    transcribed("recs", ["One.", "Two."])
    state = prepare("recs").state
    state.held_out = 0.3
    state.save()
    written = 0.3 if is_tunes_own else 0.35
    config = Path("voice/run.yaml")
    config.write_text(f"data:\n  held_out: {written}  # a comment\n")
    dataset = prepare("recs")
    dataset.clips = [f"wavs/{number}.wav" for number in range(400)]
    lower_held_out(config, dataset.state, dataset.clips, Console(False))
    assert held_out_fraction(dataset.clips) < 0.08
    expected = held_out_fraction(dataset.clips) if is_tunes_own else written
    assert config.read_text() == f"data:\n  held_out: {expected}  # a comment\n"
