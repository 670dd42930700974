"""Test which speakers `dstts tune` keeps, and how it handles music and noise."""

from pathlib import Path

import pytest
import soundfile

from dstts.errors import UserError
from tests.support import tuning
from tests.support.tune_project import LEFT_OUT, LIST, speakers, texts, transcribed
from tests.support.tuning import CHIMES, GUESTS, NOISY, Table, heard, listed, prepare, record, write_subtitles

pytestmark = pytest.mark.usefixtures("tune_project")


def test_another_speaker_option_is_used_or_refused(edited):
    prepare("recs", speaker="Ann")
    assert set(speakers().values()) == {"Ann"}
    LIST.write_text(LIST.read_text().replace(",Ann,", ",Anna,"))
    record("recs/new.wav", [4])
    prepare("recs", speaker="Ann")
    assert speakers() == dict.fromkeys([0, 2, 3, 4], "Anna")
    with pytest.raises(UserError, match=r"names Anna\. Rename them there"):
        prepare("recs", speaker="Bob")
    record("recs/bob.wav", [GUESTS[0]])
    prepare("recs", speaker="Bob")
    assert speakers()[GUESTS[0]] == "Bob"


def test_a_second_person_and_a_chime_are_left_out_and_noise_is_reported(capfd):
    record("recs/talk.wav", [0, GUESTS[0], 1, GUESTS[1], 2, NOISY[0]])
    record("recs/chime.wav", [CHIMES[0]])
    seconds = prepare("recs").seconds
    assert list(texts()) == [0, 1, 2, NOISY[0]]
    assert [row[1] for row in Table(LEFT_OUT).rows] == ["", heard(GUESTS[0]), heard(GUESTS[1])]
    assert seconds["left out, other speakers"] == pytest.approx(4.6, abs=0.2)
    assert seconds["left out, music or no speech"] == 2
    assert "only 12 dB below" in Path("voice/dataset/noisy.txt").read_text()
    assert "3 clip(s) are not trained on" in capfd.readouterr().err

    record("recs/later.wav", list(GUESTS[2:8]))  # more of her than there is of him
    prepare("recs")
    assert list(texts()) == [0, 1, 2, NOISY[0]]
    prepare("recs", keep_all=True)
    prepare("recs")
    assert set(texts()) == {0, 1, 2, NOISY[0], *GUESTS[:8]}
    assert Table(LEFT_OUT).numbers() == [CHIMES[0]]


@pytest.mark.parametrize(("clean", "kept"), [(2, [0, 1, 2, 3]), (0, [0, 1, *tuning.OVER_MUSIC])])
def test_speech_over_music_is_left_out_unless_little_else_is_left(clean, kept):
    transcribed("recs", ["Clean."] * (2 + clean))
    transcribed("recs", ["With music."] * 3, first=tuning.OVER_MUSIC[0])
    prepare("recs")
    assert list(texts()) == kept


@pytest.mark.parametrize(("second", "names"), [(GUESTS[0], ["ann", "bob"]), (3, ["voice", "voice"])])
def test_subfolders_are_speakers_only_if_they_sound_so(second, names):
    transcribed("recs/ann", ["Zero.", "One.", "Two."])
    transcribed("recs/bob", ["Three.", "Four."], first=second)
    prepare("recs")
    transcribed("recs/later", ["Five."], first=second + 2)
    prepare("recs")
    assert list(speakers().values()) == [names[0]] * 3 + [names[1]] * 3


@pytest.mark.parametrize(("wanted", "expected"), [(None, ["Ann", "Bo", "Ann", "Bo"]), ("Bo", ["Bo", "Bo"])])
def test_an_interviews_labelled_speakers_are_not_blended(wanted, expected):
    record("recs/talk.wav", [0, GUESTS[0], 1, GUESTS[1]])
    lines = ["[Ann]: Hello there.", "[Bo]: Good day.", "[Ann]: How are you?", "[Bo]: Very well."]
    write_subtitles("recs/talk.srt", [(0.5 + 4 * n, 2.5 + 4 * n, line) for n, line in enumerate(lines)])
    prepare("recs", speaker=wanted)
    assert list(speakers().values()) == expected


def test_only_noisy_clips_are_denoised_and_the_recordings_stay_as_they_are():
    def levels(out):
        table = Table(f"{out}/dataset/metadata.csv")
        return [soundfile.read(table.path.parent / table.row(number)[0])[0].std() for number in (0, NOISY[0])]

    transcribed("recs", ["Clean."] * 2)
    transcribed("recs", ["Noisy."], first=NOISY[0])
    recordings = {path: path.read_bytes() for path in Path("recs").iterdir()}
    recorded = [tuning.utterance(number).std() for number in (0, NOISY[0])]
    prepare("recs")
    clean, denoised = levels("voice")
    assert clean == pytest.approx(recorded[0], rel=1e-3)
    assert denoised < 0.5 * recorded[1]  # These utterances are steady noise.
    assert "This copy is denoised" in Path("voice/dataset/noisy.txt").read_text()
    assert {path: path.read_bytes() for path in Path("recs").iterdir()} == recordings

    with pytest.raises(UserError, match="has denoised clips already"):
        prepare("recs", keep_noise=True)
    prepare("recs", out="raw", keep_noise=True)
    assert levels("raw") == pytest.approx(recorded, rel=1e-3)


def two_people(first="ann", second="bob"):
    transcribed(f"recs/{first}", ["One two three."] * 2, first=GUESTS[0])
    transcribed(f"recs/{second}", ["Four five six."] * 4)


def test_speaker_keeps_the_person_of_that_subfolder_even_if_another_speaks_more():
    two_people()
    prepare("recs", speaker="Ann")
    assert speakers() == {GUESTS[0]: "Ann", GUESTS[1]: "Ann"}


def test_subfolders_name_the_speakers_when_one_of_them_is_out():
    two_people("ann/day1", "bob/day1")
    prepare("recs", out="recs/ann")
    assert sorted(speaker for _, _, speaker in listed("recs/ann")) == ["ann"] * 2 + ["bob"] * 4
    prepare("recs/ann")
    assert list(texts()) == [GUESTS[0], GUESTS[1]]


@pytest.fixture
def interview():
    record("recs/talk.wav", [0, 1, 2, GUESTS[0], GUESTS[1]])
    names = ["HOST"] * 3 + ["MARA"] * 2
    write_subtitles("recs/talk.srt", [(4 * n + 0.5, 4 * n + 2.5, f"{name}: Hello.") for n, name in enumerate(names)])


def test_speaker_chooses_a_label_in_any_letter_case_and_is_not_changed_in_silence(interview):
    for _ in range(2):
        prepare("recs", speaker="Mara")
        assert speakers() == {GUESTS[0]: "Mara", GUESTS[1]: "Mara"}
    for other in ("HOST", "host"):
        with pytest.raises(UserError, match="For that speaker alone"):
            prepare("recs", speaker=other)


def test_speaker_is_refused_once_the_list_has_several(interview):
    prepare("recs")
    with pytest.raises(UserError, match=r"names HOST, MARA\. For that speaker alone"):
        prepare("recs", speaker="HOST")
