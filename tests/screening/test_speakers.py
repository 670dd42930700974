import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

from benchmarks import messy
from benchmarks.messy import RATE, add_noise, reverberate
from dstts.audio.files import AudioFile, resample
from dstts.tools.screening.problems import recording_problems, screen
from dstts.tools.screening.profile import Profile, Profiler
from dstts.tools.screening.speakers import main_speaker
from dstts.tools.segment.cuts import Limits, choose_cuts
from dstts.tools.segment.recording import FULL_SCALE, Detector, Recording


def kinds(profiles, speaker=None):
    return [problem and problem.kind for problem in screen(profiles, speaker)]


@pytest.fixture(scope="module")
def kerstin(test_data, profile):
    return [profile(*soundfile.read(path)) for path in sorted((test_data / "voices/kerstin/wavs").iterdir())[:10]]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
@pytest.mark.parametrize("pause", [0.6, 0.0])
def test_the_interviewer_is_left_out_of_the_messy_recordings(test_data, tmp_path, profile, monkeypatch, pause):
    monkeypatch.setattr(messy, "PAUSE", pause)
    messy.make(tmp_path, test_data)
    turns = json.loads((tmp_path / "truth.json").read_text())["turns"]
    recording = Recording.decode(tmp_path / "recs/interview.m4a", tmp_path / "samples")
    spans = [span for span in choose_cuts(Detector()(recording, lambda seconds: None), Limits()) if not span.problem]
    clips = [profile(recording.piece(span.start, span.end) / FULL_SCALE) for span in spans]
    clean = [profile(*soundfile.read(path)) for path in sorted(tmp_path.glob("recs/*.flac"))]

    def has(speaker, span):
        own = [turn for turn in turns if turn["speaker"] == speaker]
        return any(min(span.end, turn["end"]) - max(span.start, turn["start"]) > 0.4 for turn in own)

    expected = ["other_speaker" if has("interviewer", span) else None for span in spans]
    assert expected.count("other_speaker") >= 4
    assert pause or any(has("ws", span) and has("interviewer", span) for span in spans)
    assert kinds(clips + clean) == expected + [None] * 14
    assert all(recording_problems(clip)[0].kind == "noise" for clip in clips if clip.seconds > 3)
    assert not any(map(recording_problems, clean))


@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_one_second_of_someone_else_inside_a_clip_is_found(his, his_audio, her_audio, profile, place):
    audio = his_audio[5]
    mixed = np.insert(audio, round(place * len(audio)), np.pad(her_audio[2][:RATE], RATE // 8))
    *others, problem = screen([*his, profile(mixed)])
    assert not any(others)
    assert problem.reason.startswith("someone else seems to speak in about")


def same_person(first, second):
    return main_speaker(first).voice.resembles(main_speaker(second).voice)


def test_a_lively_speaker_loses_no_clip(his, his_audio, profile):
    pieces = [audio[RATE : 2 * RATE] for audio in his_audio[4:12]]
    higher = [resample(torch.from_numpy(audio).float(), 11, 10).numpy() for audio in his_audio[:3]]
    lower = [resample(torch.from_numpy(audio).float(), 23, 25).numpy() for audio in his_audio[:3]]
    quiet = [his_audio[0] / 100]
    assert not any(screen([*his, *map(profile, pieces + higher + lower + quiet)]))


def test_another_room_is_not_another_person(hers, her_audio, profile):
    random = np.random.default_rng(0)
    hall = [profile(add_noise(reverberate(audio, 0.7, 0, random), 18, random)) for audio in her_audio[6:]]
    assert not any(screen(hers[:6] + hall))
    assert same_person(hers[:6], hall)


def test_the_speaker_with_the_most_time_is_kept(his, hers, kerstin):
    assert kinds(hers[:9] + his) == ["other_speaker"] * 9 + [None] * 20  # a guest with 40% of the time
    assert kinds(hers + his[:5]) == [None] * 12 + ["other_speaker"] * 5
    assert kinds(hers + kerstin[:4]) == [None] * 12 + ["other_speaker"] * 4
    assert kinds(his + hers[:8] + kerstin) == [None] * 20 + ["other_speaker"] * 18


def test_very_few_clips(his, hers):
    assert kinds([]) == []
    assert kinds(his[:1]) == [None]
    assert kinds(his[:2]) == [None, None]
    assert kinds([*his[3:6], hers[3]]) == [None, None, None, "other_speaker"]


def test_new_clips_are_judged_against_an_established_speaker(his, hers):
    assert kinds([*hers, his[10]], main_speaker(his[:8])) == ["other_speaker"] * 12 + [None]


def test_two_groups_are_told_apart(his, hers, kerstin):
    assert same_person(his[:3], his[10:])
    assert not same_person(his, hers)
    assert not same_person(hers[:4], kerstin[:4])


def test_a_stretch_of_a_file_is_profiled_and_survives_json(his_audio, profile, tmp_path):
    soundfile.write(tmp_path / "long.wav", his_audio[4], RATE, "FLOAT")
    stretch = Profiler()(AudioFile(tmp_path / "long.wav", 2 * RATE, RATE, offset=1))
    assert stretch.voice
    assert Profile.from_json(json.loads(json.dumps(stretch.to_json()))) == profile(his_audio[4][RATE : 3 * RATE])
