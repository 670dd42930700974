"""Test a short fine-tune of Kokoro-82M's real weights on a real speaker."""

from functools import partial

import numpy as np
import pytest
import torch

import dstts
from benchmarks.short_texts import misheard
from dstts.audio.files import resample
from dstts.data.listing import read_dataset
from dstts.evaluation.resemblyzer import RATE, Resemblyzer
from dstts.families.kokoro.alignment import Aligner, Recording, mel_cepstra
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.text import phonemize, tokens_of
from dstts.nn.whisper import Whisper
from dstts.storage.meta_init import with_weights
from dstts.tools.demo.kokoro import BASE
from dstts.tools.export import export_run
from tests.support import kokoro
from tests.support.xtts import train

pytestmark = [pytest.mark.install, pytest.mark.slow]
SHORT_TEXTS = ("No.", "Yes.", "Sure.", "Thanks.", "Wait.", "Maybe.", "Come in.", "Of course.")


@torch.no_grad()
def test_the_aligner_finds_the_durations_of_another_voice_in_a_language_that_the_base_lacks(test_data):
    model = KokoroModel.of(BASES.read(BASE))
    aligner = with_weights(partial(Aligner, vocabulary=model.vocabulary), model.settings, model.weights, BASE)
    tokens = torch.tensor(tokens_of(phonemize("Am Abend, nach dem Regen, wurde es kalt.", "de"), model.vocabulary))
    voice = torch.from_numpy(np.fromfile(test_data / "kokoro/voices/bm_george.bin", "<f4")).view(510, -1)
    audio, prosody = aligner.speak(tokens[None], voice[len(tokens)], torch.Generator().manual_seed(0), speed=0.9)
    found = aligner.token_of_pair(Recording(tokens, mel_cepstra(model.settings, audio)))
    errors = found.bincount().cumsum(0) - prosody.token_of_pair.bincount().cumsum(0)
    assert errors.abs().float().mean() < 0.8  # in pairs of frames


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
