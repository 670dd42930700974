"""The former hooks of the families, until each is written against `Family`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import Tensor

from dstts import files
from dstts.api.bases import Bases, Clue, ModelSettings, Published, located
from dstts.api.family import Family, Preparation
from dstts.data.clips import Clip
from dstts.errors import ConfigError, UserError, suggest
from dstts.files import read_json
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import CONFIG, FORMAT, FORMAT_VERSION, WEIGHTS, Model, is_run
from dstts.storage.tensors import read_tensors

Objection = Callable[[Clip], str | None]


@dataclass(frozen=True)
class Limits:
    sample_rate: int
    described: Mapping[str, str]
    unknown: Callable[[Clip], Sequence[str]]


@dataclass(frozen=True)
class Export:
    folder: Path
    config: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Export":
        if not (folder / CONFIG).is_file():
            remedy = "Make one with `dstts export RUN --out DIR`." if is_run(folder) else f"It has no {CONFIG}."
            raise UserError(f"{folder} is not a dstts export. {remedy}")
        config = files.read_versioned(folder / CONFIG, FORMAT, FORMAT_VERSION)
        if missing := [key for key in ("family", "model") if key not in config]:
            raise UserError(f"{folder / CONFIG} is damaged: it lacks '{missing[0]}'.")
        return cls(folder, config)

    def weights(self) -> dict[str, Tensor]:
        return read_tensors(self.folder / WEIGHTS)


def check_preset(given: Mapping[str, Any], presets: Collection[str]) -> None:
    preset = given.get("preset")
    if preset is not None and (not isinstance(preset, str) or preset not in presets):
        raise ConfigError(("model", "preset"), f"unknown preset '{preset}'. {suggest(str(preset), presets)}")


def export_at(path: Path) -> Export | None:
    """None if it is not of our making."""
    config = path / CONFIG
    if config.is_file() and read_json(config).get("format") == FORMAT:
        return Export.open(path)
    if is_run(path):
        raise UserError(f"{path} is a dstts run. Export it with `dstts export`, and give that folder.")
    return None


class _Bases(Bases[Any]):
    def read(self, base: str) -> Model:
        return Model({}, {}, source=Path(located(base)))

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Any:
        return resumed


_SIGNS = {
    "kokoro": (('"istftnet"', '"style_text_to_speech_2"'), ("bert_encoder",)),
    "styletts2": (("model_params:",), ("net",)),
    "xtts": (('"xtts"',), ("gpt.", "xtts.")),
    "tacotron2": (('"tacotron2"',), ("decoder.attention_rnn.",)),
    "tacotron": ((), ("encoder.cbhg.",)),
    "wavernn": ((), ("upsample.resnet.",)),
}
_IN_SCRIPT = {"GPTTrainerConfig": "xtts", "Tacotron2Config": "tacotron2", "tts_schedule": "tacotron"}
_IN_SCRIPT |= {"tts_embed_dims": "tacotron", "voc_mode": "wavernn", "hop_length": "tacotron"}


def _recognises(name: str, clue: Clue) -> bool:
    if script := clue.script:
        return next((f for sign, f in _IN_SCRIPT.items() if script.calls(sign) or sign in script.names), "") == name
    texts, tensors = _SIGNS[name]
    is_graph = name == "kokoro" and clue.path.suffix.lower() == ".onnx"
    return is_graph or any(sign in clue.text.lower() for sign in texts) or clue.has_tensor(*tensors)


def adapted(name: str, flags: tuple[str, ...] = (), **hooks: Any) -> Family:
    old = SimpleNamespace(**hooks)

    def prepare(config: Any, clips: Any, stored: Any, resuming: bool) -> Preparation:
        assets = old.assets(config, clips, stored)
        if stored and not resuming:
            assets = old.assets_for_new_clips(config, clips, assets)
        limits, notes = old.limits(config, assets), old.notes(config, assets)
        return Preparation(
            limits.sample_rate, assets, old.objection(config, assets), notes, limits.described, limits.unknown
        )

    def speaker(model: Model, device: Any) -> Any:
        if (model.source / "checkpoint.json").exists():
            return old.checkpoint_speaker(Checkpoint.open(model.source), device)
        if export := export_at(model.source):
            return old.speaker(export, device)
        return old.base_speaker(str(model.source), device)

    def first_config(options: Any, clips: Any, **given: Any) -> str:
        options.__dict__.update({"lora": None, "all_phases": False} | given)
        return old.starter(options, clips)

    def write(how: Any, model: Model, language_as: Any = None) -> Any:
        return how(model, language_as or {})

    return Family(
        _Bases(name, ModelSettings, published=Published(lambda path: Model({}, {}), (), partial(_recognises, name))),
        lambda config, resumed: replace(old.defaults(config, resumed), check=old.check),
        prepare,
        old.recipe,
        old.export,
        speaker=None if name == "wavernn" else speaker,
        vocoder=hooks.get("vocoder"),
        quick_export=lambda checkpoint: Model({}, {}, source=checkpoint.folder),
        aligner=hooks.get("listener", lambda checkpoint: None),
        formats={key: partial(write, how) for key, how in old.foreign_formats.items()},
        first_config=first_config,
        translate_config=hooks.get("foreign_config", lambda tree: None),
        flags=flags,
        path_keys={"wavernn": ("mels_from",), "styletts2": _STYLETTS2_PATHS}.get(name, ()),
    )


_STYLETTS2_PATHS = (
    *("texts", "aligner", "pitch", "bert", "log_dir", "train_data", "val_data", "root_path", "ood_data"),
    *("pretrained_model", "first_stage_path", "f0_path", "asr_path", "asr_config", "plbert_dir"),
)
