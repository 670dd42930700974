import json
import sys

import numpy as np
import pytest
import soundfile

from benchmarks.messy import RATE, add_noise
from dstts.data.report import as_json, as_text
from dstts.errors import UserError
from dstts.storage.packages import PackageRelease
from dstts.tools.check import check_data
from dstts.tools.screening import dataset
from dstts.tools.screening.profile import Profiler
from tests.screening.sounds import melody
from tests.support import xtts

SCREENED = ("other_speaker", "no_speech", "music", "noise", "reverb")


def write_dataset(folder, clips):
    """Write a dataset from `clips`, which maps each clip's name to its speaker and audio."""
    for name, (_, audio) in clips.items():
        soundfile.write(folder / f"{name}.wav", audio, RATE)
    rows = [f"{name}.wav|red and blue|{speaker}\n" for name, (speaker, _) in clips.items()]
    (folder / "metadata.csv").write_text("".join(["audio_file|text|speaker_name\n", *rows]))
    return folder


def check(data, config=None, cache=None, screen="sample"):
    report = check_data(data, config, {}, cache, screen)
    return json.loads("".join(as_json(report))), "\n".join(as_text(report))


def found(report):
    return {(row["kind"], row["audio"]) for row in report["warnings"] if row["kind"] in SCREENED}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, his_audio, her_audio):
    clips = {f"his{n}": ("bo", his_audio[n]) for n in (0, 1, 7, 11)}
    clips["guest"] = ("bo", her_audio[3])
    clips["chime"] = ("bo", melody())
    clips["hers"] = ("ann", her_audio[1])
    clips["fan"] = ("ann", add_noise(her_audio[5], 15, np.random.default_rng(0)))
    return write_dataset(tmp_path_factory.mktemp("mixed"), clips)


def test_check_warns_by_speaker_rejects_nothing_and_caches(mixed, tmp_path, monkeypatch):
    report, text = check(mixed, cache=tmp_path)
    assert found(report) == {("other_speaker", "guest.wav"), ("no_speech", "chime.wav"), ("noise", "fan.wav")}
    assert (report["screened"], len(report["clips"]), report["rejected"]) == (8, 8, [])
    snr = {clip["name"]: clip["snr"] for clip in report["clips"]}
    assert (snr["fan.wav"], snr["chime.wav"]) == (pytest.approx(15, abs=3), None)
    assert "line 6 (guest.wav): it sounds like someone other than the main speaker.\n" in text
    assert f"lowest {snr['fan.wav']:.0f} dB" in text

    monkeypatch.delattr(Profiler, "profile_samples")
    assert check(mixed, cache=tmp_path) == (report, text)
    unscreened, _ = check(mixed, screen="none")
    assert (found(unscreened), unscreened["screened"]) == (set(), 0)


def test_a_config_is_screened_too_in_the_runs_cache(mixed, tmp_path):
    report, _ = check(None, xtts.write_config(tmp_path, mixed, phases=[{"name": "codec"}]))
    assert ("other_speaker", "guest.wav") in found(report)
    assert list(tmp_path.glob("*/cache/profiles-*/*.safetensors"))


def test_without_the_models_check_says_what_it_could_not_screen(mixed, tmp_path, monkeypatch):
    def offline(*_):
        raise UserError("cannot download Resemblyzer's weights.")

    monkeypatch.setitem(sys.modules, "silero_vad", None)
    monkeypatch.setattr(PackageRelease, "file", offline)
    report, text = check(mixed, cache=tmp_path)
    assert found(report) == {("no_speech", "chime.wav"), ("noise", "fan.wav")}
    assert "warning: other speakers were not looked for: cannot download" in text
    assert "dstts[segment]" in report["notes"][0]
    assert not list(tmp_path.glob("profiles-*/*"))


def test_a_few_seconds_of_speech_are_measured_without_the_models(his_audio, tmp_path, monkeypatch):
    monkeypatch.delattr(Profiler, "_models")
    report, _ = check(write_dataset(tmp_path, {"one": ("bo", his_audio[1])}))
    assert report["clips"][0]["snr"] > 30
    assert report["notes"] == ["other voices were not looked for, since that takes 15 s of audio or more."]


def test_a_large_dataset_is_sampled_from_each_speaker(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "SAMPLE_SECONDS", 6)
    monkeypatch.setattr(dataset, "_CLIPS_PER_BATCH", 4)
    write_dataset(tmp_path, {f"{'ab'[n > 9]}{n}": ("ab"[n > 9], melody(1, seed=n)) for n in range(15)})
    report, text = check(tmp_path)
    assert sorted(name[0] for _, name in found(report)) == list("aaabbb")
    assert "a sample: 6 of the 15 clips" in text
    report, _ = check(tmp_path, screen="all")
    assert (report["screened"], len(found(report))) == (15, 15)
