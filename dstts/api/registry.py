"""From what a user calls a model to something that speaks: an export, or a base of any family."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from dstts import files
from dstts.api.bases import export_at, local_base, located
from dstts.api.family import NAMES, Speaker, family_named
from dstts.config.scripts import Script
from dstts.errors import UserError
from dstts.storage.export import CONFIG, Export, is_run
from dstts.storage.pickles import read_pickle

GRIFFIN_LIM = "griffin-lim"

_CONFIGS = (CONFIG, "*.yml", "*/*/config.yml")
_WEIGHTS = ("*.pth", "*.pyt", "*.pth.tar", "*.onnx", "onnx/*.onnx")
_IN_CONFIG = {'"istftnet"': "kokoro", '"style_text_to_speech_2"': "kokoro", "model_params:": "styletts2"}
_IN_SCRIPT = {"GPTTrainerConfig": "xtts", "Tacotron2Config": "tacotron2", "tts_schedule": "tacotron"}
_IN_SCRIPT |= {"tts_embed_dims": "tacotron", "voc_mode": "wavernn", "hop_length": "tacotron"}
_IN_WEIGHTS = {  # how the name of an entry or a tensor begins
    "bert_encoder": "kokoro",
    "net": "styletts2",
    "gpt.": "xtts",
    "xtts.": "xtts",
    "decoder.attention_rnn.": "tacotron2",
    "encoder.cbhg.": "tacotron",
    "upsample.resnet.": "wavernn",
}


def open_speaker(model: str, device: torch.device, vocoder: str | None = None) -> Speaker:
    """`vocoder` is anything that a WaveRNN's `model.base` can name."""
    location = located(model)
    if is_run(Path(location)):
        Export.open(Path(model))  # It says how to export a run.
    export = export_at(local_base(location, _CONFIGS))
    if (name := export.config["family"] if export else family_of(location)) is None:
        raise UserError(f"{model} is neither a dstts export nor the published weights of a model that dstts knows.")
    family = family_named(name)
    if vocoder is not None and family.paired_speaker is None:
        raise UserError(f"only the Tacotrons take a vocoder, and {model} is a model of the family {name}.")
    if vocoder in (None, GRIFFIN_LIM) or family.paired_speaker is None:
        if export is None:
            return family.base_speaker(location, device)
        return family.speaker(Export.open(local_base(location, ["*"])), device)
    if not vocoder or (not Path(vocoder).exists() and vocoder.count("/") != 1):
        raise UserError(f"there is no vocoder at '{vocoder}'. Give a WaveRNN's export, or {GRIFFIN_LIM}.")
    from dstts.families.wavernn.vocoder import WaveRnnVocoder  # Families are imported when they are needed.

    return family.paired_speaker(location, device, WaveRnnVocoder(vocoder, device))


def family_of(base: str) -> str | None:
    """By its config, or else by the names of its tensors. Of a Hub model, only the config is downloaded."""
    path = local_base(located(base), _CONFIGS)
    if path.suffix == ".py":
        script = Script(path)
        found = [family for sign, family in _IN_SCRIPT.items() if script.calls(sign) or sign in script.names]
        if not found:
            raise UserError(
                f"{path} is neither a Coqui recipe for XTTS or Tacotron2, nor fatchord/WaveRNN's hparams.py."
            )
        return found[0]
    if path.is_dir():
        configs, weights = (_matching(path, patterns) for patterns in (_CONFIGS, _WEIGHTS))
    elif path.suffix.lower() == ".json":
        configs, weights = [path], []
    else:
        configs, weights = _matching(path.parent, [CONFIG]), [path]
    return next((name for name in _hints(configs, weights) if name in NAMES), None)


def _matching(folder: Path, patterns: tuple[str, ...] | list[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _hints(configs: list[Path], weights: list[Path]) -> Iterator[str]:
    for text in map(files.read_text, configs):
        # An export names its family, and Coqui's config its model. Older ones have comments, so they are no JSON.
        yield from map(str.lower, re.findall(r'"(?:family|model)"\s*:\s*"(\w+)"', text))
        yield from (family for sign, family in _IN_CONFIG.items() if sign in text)
    for path in weights:
        if path.suffix.lower() == ".onnx":
            yield "kokoro"
        elif isinstance(content := read_pickle(path), Mapping):
            inner = content.get("model")
            names = [str(name).removeprefix("module.") for name in (inner if isinstance(inner, Mapping) else content)]
            yield from (family for start, family in _IN_WEIGHTS.items() if any(n.startswith(start) for n in names))
