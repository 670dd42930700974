"""Test a short fine-tune of Kokoro-82M's real weights on a real speaker."""

import pytest
import torch

import dstts
from benchmarks.short_texts import misheard
from dstts.audio.files import resample
from dstts.data.listing import read_dataset
from dstts.evaluation.resemblyzer import RATE, Resemblyzer
from dstts.nn.whisper import Whisper
from dstts.tools.demo.kokoro import BASE
from dstts.tools.export import export_run
from tests.support import kokoro
from tests.support.xtts import train

pytestmark = [pytest.mark.install, pytest.mark.slow]
SHORT_TEXTS = ("No.", "Yes.", "Sure.", "Thanks.", "Wait.", "Maybe.", "Come in.", "Of course.")


def test_tuning_raises_the_similarity_and_keeps_short_texts_intelligible(tmp_path, test_data):
    clips = sorted(read_dataset(test_data / "voices/ws", "en").clips, key=lambda clip: clip.audio.seconds)
    training = clips[10:17]
    unseen = clips[17:20]
    (tmp_path / "list.csv").write_text("".join(f"{clip.audio.path}|{clip.text}\n" for clip in training))
    keys = {
        "model": {"base": BASE, "training": {"pieces": 3, "piece_frames": 12}},
        "batch": {"clips": 1},
        "save": {"deepspeed": "never"},
        "phases": [{"name": "voice", "steps": 20}, {"name": "tune", "steps": 6}],
    }
    train(kokoro.write_config(tmp_path, tmp_path / "list.csv", **keys))
    export_run(tmp_path / "run", tmp_path / "voice")

    encoder = Resemblyzer()
    speaker = torch.stack([encoder(clip.audio.read(RATE)) for clip in unseen]).mean(0)

    def similarity(model):
        speech = dstts.load(model).speak("The letter was on the table when she came home from the market.")
        sound = resample(torch.from_numpy(speech.audio), speech.sample_rate, RATE)
        return torch.cosine_similarity(encoder(sound), speaker, dim=0).item()

    before = similarity(BASE)
    after = similarity(tmp_path / "voice")
    assert after > before + 0.1

    export_run(tmp_path / "run", tmp_path / "pack", format="kokoro")
    whisper = Whisper("openai/whisper-base", "", torch.device("cpu"))
    wrong = {name: misheard(tmp_path / name, whisper, SHORT_TEXTS) for name in ("voice", "pack")}
    print(before, after, wrong)
    assert max(map(len, wrong.values())) <= 2, wrong
