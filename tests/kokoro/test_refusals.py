"""Test that Kokoro refuses to synthesise or train on text that espeak-ng would garble."""

import json

import pytest
import soundfile
from typer.testing import CliRunner

import dstts
from dstts.cli import app
from dstts.errors import UserError
from tests.support import kokoro

REFUSED = [("Tôi muốn mua cá.", "vi", "tones of Vietnamese"), ("I live in 東京.", "en", "cannot read '東', '京'")]


@pytest.mark.parametrize(("text", "language", "cause"), REFUSED)
def test_speaking_is_refused_with_the_cause(base, text, language, cause):
    with pytest.raises(UserError, match=cause):
        dstts.load(base).speak(text, language=language)


def test_training_rejects_only_those_clips(tmp_path):
    readable = [("東京に住んでいます。", "ja"), ("我想买。", "zh")]
    rows = []
    for number, (text, language, *_) in enumerate(REFUSED + readable):
        soundfile.write(tmp_path / f"{number}.wav", kokoro.tones([110 + 9 * number], [80]).numpy(), kokoro.RATE)
        rows.append(json.dumps({"file_name": f"{number}.wav", "text": text, "language": language}))
    (tmp_path / "metadata.jsonl").write_text("\n".join(rows))
    config = kokoro.write_config(tmp_path / "config", tmp_path, data={"max_rejected": 1})
    report = json.loads(CliRunner().invoke(app, ["check", "--config", str(config), "--json"]).stdout)
    assert [clip["text"] for clip in report["clips"]] == [text for text, _ in readable]
    for row, (_, _, cause) in zip(report["rejected"], REFUSED, strict=True):
        assert cause in row["reason"]
