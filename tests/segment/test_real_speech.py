"""Test segmenting real speech with a real Whisper, from the recording to a training step."""

import re

import jiwer
import numpy as np
import pytest
import soundfile

from dstts.families.xtts.normalisation import normalise
from tests.support import xtts
from tests.support.commands import command
from tests.support.results import values

pytestmark = pytest.mark.install


def words(texts):
    """Return a text's words as XTTS reads them, with numbers spelt out and without punctuation."""
    return " ".join(re.findall(r"[a-z']+", normalise(" ".join(texts), "en")))


def test_ljspeech_joined_into_one_recording_becomes_a_dataset_that_trains(tmp_path, test_data):
    source = test_data / "ljspeech32"
    out = tmp_path / "linda"
    truth = [line.split("|") for line in (source / "metadata.csv").read_text(encoding="utf-8").splitlines()]
    sounds = [soundfile.read(next(source.glob(f"wavs/{name}.*")), dtype="int16")[0] for name, _, _ in truth]
    soundfile.write(tmp_path / "joined.wav", np.concatenate(sounds), 22050)

    command("dstts", "segment", tmp_path / "joined.wav", "--out", out, "--whisper", "openai/whisper-base")
    rows = [line.split("|") for line in (out / "metadata.csv").read_text(encoding="utf-8").splitlines()[1:]]
    score = jiwer.process_words(words(row[1] for row in truth), words(row[1] for row in rows))
    errors = score.substitutions + score.deletions + score.insertions
    print(f"{len(rows)} clips; {errors} errors in {len(score.references[0])} words: {score.wer:.1%}")
    assert score.wer <= 0.15
    assert not re.search("[0-9]", " ".join(row[1] for row in rows)), "she says fourteen fifty-five, not 1455"
    assert all(1 <= soundfile.info(out / name).duration <= 11.6 for name, _, _ in rows)

    output = xtts.train(xtts.write_config(tmp_path, out), ranks=2).output
    assert "left out" not in output
    losses = values(tmp_path / "run", "loss")
    assert len(losses) == 8
    assert all(np.isfinite(list(step.values())).all() for step in losses)
