"""Test that the error for an unsupported base model says which model it is."""

import json

import pytest

import dstts
from dstts.api import InitOptions
from dstts.api.foreign import well_known_model
from dstts.api.registry import family_of, require_family
from dstts.run.config import resolve_config
from dstts.tools.init import write_first_config

LISTED = r".* The families are: kokoro, llm, styletts2, tacotron, tacotron2, wavernn, xtts\."
PIPER = {"phoneme_id_map": {"_": [0]}}
FOLDERS = [
    ("a Sesame CSM model", {"config.json": {"model_type": "csm"}, "model.safetensors": {}}),
    ("a Qwen3-TTS model", {"config.json": {"model_type": "qwen3_tts"}, "model.safetensors": {}}),
    ("a Chatterbox model", {"t3_cfg.safetensors": {}, "s3gen.safetensors": {}, "tokenizer.json": {}}),
    ("an F5-TTS model", {"model_1250000.safetensors": {}, "vocab.txt": {}}),
    ("an F5-TTS model", {"F5TTS_v1_Base/model_1250000.safetensors": {}}),
    ("a Piper voice", {"en_US-amy.onnx": {}, "en_US-amy.onnx.json": PIPER}),
    ("a Piper voice", {"epoch=9.ckpt": {}, "config.json": PIPER}),
    ("the model type 'parler_tts'", {"config.json": {"model_type": "parler_tts"}}),
    (r"It holds voice\.gguf", {"voice.gguf": {}}),
]


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(("title", "files"), FOLDERS)
def test_the_error_names_the_model_and_lists_the_families(tmp_path, dataset, title, files):
    base = written(tmp_path / "base", files)
    config = tmp_path / "train.yaml"
    config.write_text(json.dumps({"model": {"base": str(base)}, "data": {"train": str(dataset)}}))
    options = InitOptions(str(base), [dataset], "en", tmp_path / "run")
    for attempt in (
        lambda: dstts.load(base),
        lambda: write_first_config(None, options, tmp_path / "run.yaml"),
        lambda: resolve_config(config),
    ):
        with pytest.raises(dstts.UserError, match=title + LISTED):
            attempt()


def test_a_piper_voice_is_told_from_a_kokoro_beside_it(tmp_path):
    written(tmp_path, {"amy.onnx": {}, "amy.onnx.json": PIPER, "kokoro.onnx": {}})
    assert family_of(str(tmp_path / "kokoro.onnx")) == "kokoro"
    with pytest.raises(dstts.UserError, match="a Piper voice"):
        require_family(str(tmp_path / "amy.onnx"))


def test_a_hub_model_without_a_config_is_known_by_its_id(tmp_path):
    assert well_known_model(tmp_path / "nothing downloaded", "SWivid/F5-TTS") == "an F5-TTS model"
