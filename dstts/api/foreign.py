"""Identify a model that no family supports, so that the error message can name it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dstts import files
from dstts.errors import UserError, short_list
from dstts.storage.export import CONFIG


class ForeignModelError(UserError):
    """Signal that no installed family can read a model."""


class _Signature(NamedTuple):
    """Describe how to recognise a well-known TTS model. A match in any one field is enough."""

    title: str
    hub_name: str  # This regex matches its Hub id, since only the config of a Hub model is downloaded.
    config: str = ""  # This regex matches its config.json.
    file_sets: Sequence[Sequence[str]] = ()  # A set matches if each of its glob patterns finds a file.


_SIGNATURES = (
    _Signature("a Sesame CSM model", r"\bcsm\b", r'"model_type"\s*:\s*"csm"|"backbone_flavor"|"CsmFor'),
    _Signature("a Qwen3-TTS model", "qwen3.tts", r'"model_type"\s*:\s*"qwen3_tts'),
    _Signature("a Chatterbox model", "chatterbox", r'"model_type"\s*:\s*"chatterbox', [["s3gen*"], ["t3_*"]]),
    _Signature("a Piper voice", r"\bpiper\b", '"phoneme_id_map"', [["*.onnx.json"]]),
    _Signature(
        "an F5-TTS model",
        "f5.?tts",
        file_sets=[["F5TTS*"], ["vocab.txt", "model_*.safetensors"], ["vocab.txt", "model_*.pt"], ["model_last.pt"]],
    ),
    _Signature("a CosyVoice model", "cosyvoice", file_sets=[["cosyvoice*.yaml"]]),
)
_MODEL_TYPE = re.compile(r'"(?:model_type|model)"\s*:\s*"([\w.-]{1,60})"')


def well_known_model(path: Path, hub_id: str = "") -> str | None:
    """Return a phrase such as "a Piper voice" if the file or folder is a well-known model of another project."""
    if path.is_file() and path.suffix.lower() == ".onnx":  # Its folder may hold other models too.
        return "a Piper voice" if Path(f"{path}.json").is_file() else None
    folder = path.parent if path.is_file() else path
    config = _config_text(path)
    for signature in _SIGNATURES:
        if signature.config and re.search(signature.config, config):
            return signature.title
        if any(all(any(folder.glob(pattern)) for pattern in patterns) for patterns in signature.file_sets):
            return signature.title
        if re.search(signature.hub_name, hub_id, re.IGNORECASE):
            return signature.title
    return None


def describe_unknown(path: Path) -> str:
    """Return a sentence that gives an unknown model's type or lists its files, or "" if it has neither."""
    if model_type := _MODEL_TYPE.search(_config_text(path)):
        return f"Its config has the model type '{model_type[1]}'."
    with files.reading(path):
        names = sorted(each.name for each in path.glob("[!.]*"))
    return f"It holds {short_list(names)}." if names else ""


def _config_text(path: Path) -> str:
    config = path if path.suffix.lower() == ".json" else (path.parent if path.is_file() else path) / CONFIG
    return files.read_text(config) if config.is_file() else ""
