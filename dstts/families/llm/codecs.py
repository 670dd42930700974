"""The codecs, behind one interface: from audio to codes, a row for each frame and a column for each slot, and back."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn

from dstts import api
from dstts.api.files import local, read_json
from dstts.api.nn import loading, whole_model
from dstts.families.llm.config import NEUCODEC, SNAC, XCODEC2

_OPTION = "model.codec"
_SMALL_FILES = ("config.json", "preprocessor_config.json", "LICENSE", "LICENSE.txt", "LICENSE.md")


class Geometry(NamedTuple):
    input_rate: int
    output_rate: int
    hop: int  # samples of the input in a frame
    slots: int  # codes in a frame
    codes: int  # that a slot can hold

    def frames(self, samples: float) -> int:
        """At the most, since some codecs pad a whole number of frames."""
        return int(samples // self.hop) + 1


class Codec(nn.Module, ABC):
    def __init__(self, folder: Path, geometry: Geometry) -> None:
        super().__init__()
        self.geometry, self.network = geometry, self.load(folder)

    def load(self, folder: Path) -> Any:
        from transformers import AutoModel

        return whole_model(AutoModel, _OPTION, str(folder), dtype=torch.float32, trust_remote_code=False)

    @staticmethod
    @abstractmethod
    def measure(config: dict[str, Any], codebooks: int) -> Geometry: ...

    @abstractmethod
    def encode(self, audio: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, codes: Tensor) -> Tensor: ...


class _Mimi(Codec):
    @staticmethod
    def measure(config: dict[str, Any], codebooks: int) -> Geometry:
        mimi = _completed(config)
        slots = min(codebooks, mimi.num_quantizers)
        return Geometry(mimi.sampling_rate, mimi.sampling_rate, mimi.frame_size, slots, mimi.codebook_size)

    def encode(self, audio: Tensor) -> Tensor:
        return self.network.encode(audio[None, None], num_quantizers=self.geometry.slots).audio_codes[0].T

    def decode(self, codes: Tensor) -> Tensor:
        return self.network.decode(audio_codes=codes.T[None]).audio_values.flatten()


class _Dac(_Mimi):
    @staticmethod
    def measure(config: dict[str, Any], codebooks: int) -> Geometry:
        dac = _completed(config)
        hop = math.prod(dac.downsampling_ratios)
        slots = min(codebooks, dac.n_codebooks)
        return Geometry(dac.sampling_rate, dac.sampling_rate, hop, slots, dac.codebook_size)

    def encode(self, audio: Tensor) -> Tensor:
        return self.network.encode(audio[None, None], n_quantizers=self.geometry.slots).audio_codes[0].T


class _Xcodec2(_Mimi):
    """And NeuCodec. Both hear a filterbank beside the samples, and have one large codebook."""

    def load(self, folder: Path) -> Any:
        from transformers import AutoFeatureExtractor

        with loading(_OPTION, str(folder)):
            self._extractor = AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        return super().load(folder)

    @staticmethod
    def measure(config: dict[str, Any], codebooks: int) -> Geometry:
        codec = _completed(config)
        if codec.model_type == "neucodec":
            rates = codec.input_sampling_rate, codec.output_sampling_rate
        else:
            rates = codec.sampling_rate, codec.sampling_rate
        return Geometry(*rates, math.prod(codec.downsampling_ratios), 1, math.prod(codec.quantization_levels))

    def encode(self, audio: Tensor) -> Tensor:
        inputs = self._extractor(audio=audio.cpu(), sampling_rate=self.geometry.input_rate, return_tensors="pt")
        return self.network.encode(**inputs.to(audio.device)).audio_codes[0].T


class _Snac(Codec):
    """Its finer levels have several codes in a frame. Those go in the order of time, the coarser first."""

    def load(self, folder: Path) -> Any:
        try:
            # It has one function in TorchScript, which torch 2.16 lacks. That runs as plain Python too.
            with patch.object(torch.jit, "script", lambda function: function, create=True):
                import snac
        except ImportError as error:
            raise api.UserError("the codec SNAC needs `pip install snac`, or dstts's `snac` extra.") from error
        with loading(_OPTION, str(folder)):
            network = snac.SNAC.from_pretrained(str(folder))
        strides = network.vq_strides
        starts = torch.cat([torch.arange(0, strides[0], stride) for stride in strides])
        self._order = starts.argsort(stable=True)
        self._counts = [strides[0] // stride for stride in strides]
        return network

    @staticmethod
    def measure(config: dict[str, Any], codebooks: int) -> Geometry:
        rate = config["sampling_rate"]
        strides = config["vq_strides"]
        hop = math.prod(config["encoder_rates"]) * strides[0]
        slots = sum(strides[0] // stride for stride in strides)
        return Geometry(rate, rate, hop, slots, config["codebook_size"])

    def encode(self, audio: Tensor) -> Tensor:
        levels = self.network.encode(audio[None, None])
        return torch.cat([level.view(levels[0].shape[1], -1) for level in levels], dim=1)[:, self._order]

    def decode(self, codes: Tensor) -> Tensor:
        levels = codes[:, self._order.argsort()].split(self._counts, dim=1)
        return self.network.decode([level.reshape(1, -1) for level in levels]).flatten()


_KINDS: dict[str, type[Codec]] = {"mimi": _Mimi, "dac": _Dac, "xcodec2": _Xcodec2, "neucodec": _Xcodec2, "snac": _Snac}
# So that a plan for the published voices needs no download.
_PUBLISHED = {
    SNAC: Geometry(24_000, 24_000, 2048, 7, 4096),
    XCODEC2: Geometry(16_000, 16_000, 320, 1, 65_536),
    NEUCODEC: Geometry(16_000, 24_000, 320, 1, 65_536),
}


def geometry_of(name: str, codebooks: int) -> Geometry:
    if name in _PUBLISHED:
        return _PUBLISHED[name]
    kind, config = _identify(name)
    return kind.measure(config, codebooks)


def open_codec(name: str, expected: Geometry) -> Codec:
    try:
        kind, config = _identify(name)
        folder = local(name, ["*.json", "pytorch_model.bin" if kind is _Snac else "model*.safetensors"], refresh=False)
    except api.UserError as error:
        raise api.UserError(f"{_OPTION}: {error}") from error
    found = kind.measure(config, expected.slots)
    if found != expected:
        raise api.UserError(f"{_OPTION}: the model has learnt a codec with {expected}, and {name} has {found}.")
    return kind(folder, found).eval()


def codec_files(folder: Path) -> list[str]:
    """Return the files that loading the codec reads, and its licence. The folder may hold private files too."""
    kind, _ = _identify(str(folder))
    stems = ["pytorch_model.bin"] if kind is _Snac else ["model.safetensors", "pytorch_model.bin"]
    candidates = [name for stem in stems for name in (stem, f"{stem}.index.json")]
    weights = next((name for name in candidates if (folder / name).is_file()), None)
    if weights is None:
        raise api.UserError(f"{_OPTION}: {folder} lacks its weights, {stems[0]}.")
    shards = read_json(folder / weights).get("weight_map", {}).values() if weights.endswith(".json") else ()
    wanted = {weights, *shards, *_SMALL_FILES}
    return sorted(path.name for path in folder.iterdir() if path.name in wanted)


def _identify(name: str) -> tuple[type[Codec], dict[str, Any]]:
    config = read_json(local(name, ["*.json"], refresh=False) / "config.json")
    kind = "snac" if "vq_strides" in config else config.get("model_type")
    if kind not in _KINDS:
        raise api.UserError(f"{name} is a model of the type {kind}. A codec is one of {', '.join(_KINDS)}.")
    return _KINDS[kind], config


def _completed(config: dict[str, Any]) -> Any:
    """With the keys that the file leaves at their defaults."""
    import transformers

    if config["model_type"] not in transformers.CONFIG_MAPPING:
        version = transformers.__version__
        raise api.UserError(f"transformers {version} lacks {config['model_type']}. Run `pip install -U transformers`.")
    return transformers.CONFIG_MAPPING[config["model_type"]].from_dict(dict(config))
