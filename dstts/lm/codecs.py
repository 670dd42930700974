"""Wrap neural audio codecs in one interface, which encodes audio to discrete codes and decodes codes to audio."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api import Dataset, Feature, UserError
from dstts.api.files import local, read_json
from dstts.api.generation import receptive_field
from dstts.api.nn import loading, masking_padding, whole_model, wide_convolutions

MIMI = "kyutai/mimi"
SNAC = "hubertsiuzdak/snac_24khz"
XCODEC2 = "HKUSTAudio/xcodec2-hf"
NEUCODEC = "neuphonic/neucodec"
_CODES_VERSION = 1  # Raise this when a change gives a clip different codes.
_OPTION = "model.codec"
_SMALL_FILES = ("config.json", "preprocessor_config.json", "LICENSE", "LICENSE.txt", "LICENSE.md")


class CodecGeometry(NamedTuple):
    """Describe a codec's sample rates, its frame length, and the number and size of its codebooks."""

    input_rate: int
    output_rate: int
    hop: int  # input samples per frame
    codebooks: int  # codes per frame. SNAC's finer levels count once for each code that they have in a frame.
    codebook_size: int

    @property
    def codes_per_second(self) -> float:
        return self.codebooks * self.input_rate / self.hop

    @property
    def output_hop(self) -> int:
        return self.hop * self.output_rate // self.input_rate

    def max_frames(self, samples: float) -> int:
        """Return the most frames that this many samples can encode to, since some codecs add a frame of padding."""
        return int(samples // self.hop) + 1


class Context(NamedTuple):
    """Say how many frames before and after a frame a codec's decoder needs to produce that frame's audio."""

    before: int
    after: int


class Codec(nn.Module, ABC):
    """Define the interface of a pretrained neural audio codec, which handles one mono clip at a time."""

    def __init__(self, folder: Path, geometry: CodecGeometry) -> None:
        super().__init__()
        self.geometry = geometry
        self.context: Context | None = None  # `load` sets this if the codec can decode in chunks.
        self.network = self.load(folder)

    def load(self, folder: Path) -> Any:
        from transformers import AutoModel

        return whole_model(AutoModel, _OPTION, str(folder), dtype=torch.float32, trust_remote_code=False)

    @staticmethod
    @abstractmethod
    def measure(config: dict[str, Any], codebooks: int) -> CodecGeometry:
        """Read a codec's sample rates, frame length and codebook sizes from its config.json.

        If the codec can run with fewer codebooks than it has, at most `codebooks` are used.
        """

    @abstractmethod
    def encode(self, audio: Tensor) -> Tensor:
        """Encode a (samples,) waveform at the input rate to (frames, codebooks) codes."""

    def encode_padded(self, audio: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """Encode the first rows of a zero-padded (rows, samples) batch, giving each the codes that it gets alone."""
        return [self.encode(audio[row, :length]) for row, length in enumerate(lengths)]

    def decode(self, codes: Tensor, start: int = 0, seed: int = 0) -> Tensor:
        """Decode (frames, codebooks) codes to a (samples,) waveform at the output rate, from the sample `start` on.

        The seed is for a codec that adds noise.
        """
        hop = self.geometry.output_hop
        first = max(0, start // hop - self.context.before) if self.context else 0
        return self.decode_frames(codes, first, seed)[start - first * hop :]

    def decode_frames(self, codes: Tensor, first: int, seed: int) -> Tensor:
        """Decode from the frame `first` on. Unless that is 0, the audio is right only after `context.before` frames."""
        return self.network.decode(audio_codes=codes[first:].T[None]).audio_values.flatten()

    def final_samples(self, frames: int) -> int:
        """Return how many samples of so many frames' audio stay the same when more frames follow."""
        return max(0, frames - self.context.after) * self.geometry.output_hop if self.context else 0


def _centred_context(decoder: nn.Module, latents_per_frame: int = 1) -> Context:
    frames = math.ceil(receptive_field(decoder) / 2 / latents_per_frame)
    return Context(frames, frames)


class _Mimi(Codec):
    def load(self, folder: Path) -> Any:
        from transformers.models.mimi.modeling_mimi import MimiDecoder

        network = super().load(folder)
        # Mimi's transformer needs all earlier frames, but its convolutions, which cost far more, need only a few.
        # So the network stops before the convolutions, and `decode_frames` runs them.
        (convolutions,) = (module for module in network.modules() if isinstance(module, MimiDecoder))
        self._to_waveform = convolutions.forward
        convolutions.forward = lambda latents: latents
        if network.config.use_causal_conv and network.config.trim_right_ratio == 1:
            latents_per_frame = self.geometry.hop / math.prod(network.config.upsampling_ratios)
            self.context = Context(math.ceil(receptive_field(convolutions) / latents_per_frame), 0)
        return network

    @staticmethod
    def measure(config: dict[str, Any], codebooks: int) -> CodecGeometry:
        # These are the defaults of transformers' MimiConfig, which takes as long to import as torch.
        rate = config.get("sampling_rate", 24_000)
        hop = 2 * math.prod(config.get("upsampling_ratios") or (8, 6, 5, 4))
        codebooks = min(codebooks, config.get("num_quantizers", 32))
        return CodecGeometry(rate, rate, hop, codebooks, config.get("codebook_size", 2048))

    def encode(self, audio: Tensor) -> Tensor:
        return self.network.encode(audio[None, None], num_quantizers=self.geometry.codebooks).audio_codes[0].T

    def encode_padded(self, audio: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        config = self.network.config
        if not (config.use_causal_conv and config.pad_mode == "constant"):
            return super().encode_padded(audio, lengths)
        hop = self.geometry.hop
        audio = F.pad(audio, (0, -audio.shape[1] % hop))
        # The layers are causal, so only those that complete a last partial stride read beyond the end of a clip.
        strided = [layer for layer in self.network.modules() if hasattr(layer, "pad_mode") and layer.conv.stride[0] > 1]
        zero_padded = [layer for layer in strided if layer.pad_mode == "constant"]
        edge_padded = [layer for layer in strided if layer.pad_mode == "replicate"]
        with masking_padding(audio, lengths, zero_padded, edge_padded):
            codes = self.network.encode(audio[:, None], num_quantizers=self.geometry.codebooks).audio_codes
        return [codes[row, :, : math.ceil(length / hop)].T for row, length in enumerate(lengths)]

    def decode_frames(self, codes: Tensor, first: int, seed: int) -> Tensor:
        latents = self.network.decode(audio_codes=codes.T[None]).audio_values
        return self._to_waveform(latents[..., first * latents.shape[2] // len(codes) :]).flatten()


class _Dac(Codec):
    def load(self, folder: Path) -> Any:
        network = super().load(folder)
        self.context = _centred_context(network.decoder)
        return network

    @staticmethod
    def measure(config: dict[str, Any], codebooks: int) -> CodecGeometry:
        dac = _config_with_defaults(config)
        hop = math.prod(dac.downsampling_ratios)
        return CodecGeometry(
            dac.sampling_rate, dac.sampling_rate, hop, min(codebooks, dac.n_codebooks), dac.codebook_size
        )

    def encode(self, audio: Tensor) -> Tensor:
        return self.network.encode(audio[None, None], n_quantizers=self.geometry.codebooks).audio_codes[0].T


class _Xcodec2(Codec):
    """Wrap XCodec2 and NeuCodec, which read filterbank features as well as samples, and have one large codebook."""

    def load(self, folder: Path) -> Any:
        from transformers import AutoFeatureExtractor

        with loading(_OPTION, str(folder)):
            self._extractor = AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        return super().load(folder)

    @staticmethod
    def measure(config: dict[str, Any], codebooks: int) -> CodecGeometry:
        codec = _config_with_defaults(config)
        if codec.model_type == "neucodec":
            rates = codec.input_sampling_rate, codec.output_sampling_rate
        else:
            rates = codec.sampling_rate, codec.sampling_rate
        return CodecGeometry(*rates, math.prod(codec.downsampling_ratios), 1, math.prod(codec.quantization_levels))

    def encode(self, audio: Tensor) -> Tensor:
        inputs = self._extractor(audio=audio.cpu(), sampling_rate=self.geometry.input_rate, return_tensors="pt")
        return self.network.encode(**inputs.to(audio.device)).audio_codes[0].T


class _Snac(Codec):
    """Wrap the SNAC codec, whose finer levels have several codes per frame.

    The codes of a frame are ordered by time, and a coarser level comes first among codes that start together.
    """

    def load(self, folder: Path) -> Any:
        try:
            # snac compiles one function with TorchScript, which torch 2.16 lacks. It also runs as plain Python.
            with patch.object(torch.jit, "script", lambda function: function, create=True):
                import snac
        except ImportError as error:
            raise UserError("the codec SNAC needs `pip install snac`, or dstts's `snac` extra.") from error
        with loading(_OPTION, str(folder)):
            network = snac.SNAC.from_pretrained(str(folder))
        strides = network.vq_strides
        starts = torch.cat([torch.arange(0, strides[0], stride) for stride in strides])
        self._order = starts.argsort(stable=True)
        self._counts = [strides[0] // stride for stride in strides]
        if network.attn_window_size is None:
            self.context = _centred_context(network.decoder, strides[0])
        return network

    @staticmethod
    def measure(config: dict[str, Any], codebooks: int) -> CodecGeometry:
        rate = config["sampling_rate"]
        strides = config["vq_strides"]
        hop = math.prod(config["encoder_rates"]) * strides[0]
        codes_per_frame = sum(strides[0] // stride for stride in strides)
        return CodecGeometry(rate, rate, hop, codes_per_frame, config["codebook_size"])

    def encode(self, audio: Tensor) -> Tensor:
        return self._encode_rows(audio[None])[0]

    def encode_padded(self, audio: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        network = self.network
        # SNAC itself pads a clip with silence to a multiple of this many samples, and encodes that silence too.
        block = int(network.hop_length) * math.lcm(network.vq_strides[0], network.attn_window_size or 1)
        lengths = [length + -length % block for length in lengths]
        audio = network.preprocess(audio)
        with masking_padding(audio, lengths, wide_convolutions(network.encoder)):
            codes = self._encode_rows(audio)
        return [codes[row, : length // self.geometry.hop] for row, length in enumerate(lengths)]

    def _encode_rows(self, audio: Tensor) -> Tensor:
        levels = self.network.encode(audio[:, None])
        return torch.cat([level.view(*levels[0].shape, -1) for level in levels], dim=2)[..., self._order]

    def decode_frames(self, codes: Tensor, first: int, seed: int) -> Tensor:
        from snac.layers import DecoderBlock, NoiseBlock

        levels = codes[first:, self._order.argsort()].split(self._counts, dim=1)
        x = self.network.quantizer.from_codes([level.reshape(1, -1) for level in levels])
        for index, part in enumerate(self.network.decoder.model):
            for layer in part.block if isinstance(part, DecoderBlock) else [part]:
                if isinstance(layer, NoiseBlock):
                    skipped = first * x.shape[2] // (len(codes) - first)
                    x = x + snac_noise(seed, index, skipped + x.shape[2])[skipped:].to(x) * layer.linear(x)
                else:
                    x = layer(x)
        return x.flatten()


def snac_noise(seed: int, block: int, length: int) -> Tensor:
    """Draw the noise of one of SNAC's blocks. A longer draw begins with a shorter one, so all chunks agree on it."""
    return torch.from_numpy(np.random.default_rng([seed % 2**64, block]).standard_normal(length, np.float32))


_KINDS: dict[str, type[Codec]] = {"mimi": _Mimi, "dac": _Dac, "xcodec2": _Xcodec2, "neucodec": _Xcodec2, "snac": _Snac}
# With these known, `dstts plan` needs no download for the published models.
_PUBLISHED = {
    SNAC: CodecGeometry(24_000, 24_000, 2048, 7, 4096),
    XCODEC2: CodecGeometry(16_000, 16_000, 320, 1, 65_536),
    NEUCODEC: CodecGeometry(16_000, 24_000, 320, 1, 65_536),
}


def codec_geometry(name: str, codebooks: int) -> CodecGeometry:
    """Return the geometry of the codec with this path or Hub id, without loading or downloading its weights."""
    if name in _PUBLISHED:
        return _PUBLISHED[name]
    kind, config = _identify(name)
    return kind.measure(config, codebooks)


def open_codec(name: str, expected: CodecGeometry) -> Codec:
    """Load a codec from a path or Hub id, and check that it has the geometry that the language model expects."""
    try:
        kind, config = _identify(name)
        folder = local(name, ["*.json", "pytorch_model.bin" if kind is _Snac else "model*.safetensors"], refresh=False)
    except UserError as error:
        raise UserError(f"{_OPTION}: {error}") from error
    found = kind.measure(config, expected.codebooks)
    if found != expected:
        raise UserError(f"{_OPTION}: the model has learnt a codec with {expected}, and {name} has {found}.")
    return kind(folder, found).eval()


def codes_feature(dataset: Dataset, geometry: CodecGeometry) -> Feature:
    """Tell the trainer to encode each clip into (frames, codebooks) audio codes once, and to cache them on disk.

    The recipe's component "codec" does the encoding.
    """
    return Feature(
        f"{_CODES_VERSION} {tuple(geometry)}",
        lambda clip: dataset.clips[clip].audio.read(geometry.input_rate),
        "codec",
        lambda codec, audio: codec.encode(audio).int().contiguous(),
        blank=lambda audio: torch.arange(geometry.max_frames(len(audio)))[:, None].repeat(1, geometry.codebooks) % 2,
        compute_padded=lambda codec, *batch: [codes.int().contiguous() for codes in codec.encode_padded(*batch)],
    )


def codec_files(folder: Path) -> list[str]:
    """List the files in a codec's folder that loading it reads, and its licence. Other files there may be private."""
    kind, _ = _identify(str(folder))
    stems = ["pytorch_model.bin"] if kind is _Snac else ["model.safetensors", "pytorch_model.bin"]
    candidates = [name for stem in stems for name in (stem, f"{stem}.index.json")]
    weights = next((name for name in candidates if (folder / name).is_file()), None)
    if weights is None:
        raise UserError(f"{_OPTION}: {folder} lacks its weights, {stems[0]}.")
    shards = read_json(folder / weights).get("weight_map", {}).values() if weights.endswith(".json") else ()
    wanted = {weights, *shards, *_SMALL_FILES}
    return sorted(path.name for path in folder.iterdir() if path.name in wanted)


def _identify(name: str) -> tuple[type[Codec], dict[str, Any]]:
    config = read_json(local(name, ["*.json"], refresh=False) / "config.json")
    kind = "snac" if "vq_strides" in config else config.get("model_type")
    if kind not in _KINDS:
        raise UserError(f"{name} is a model of the type {kind}. A codec is one of {', '.join(_KINDS)}.")
    return _KINDS[kind], config


def _config_with_defaults(config: dict[str, Any]) -> Any:
    """Turn a codec's config.json into a transformers config, which fills in the keys that the file leaves out."""
    import transformers

    if config["model_type"] not in transformers.CONFIG_MAPPING:
        version = transformers.__version__
        raise UserError(f"transformers {version} lacks {config['model_type']}. Run `pip install -U transformers`.")
    return transformers.CONFIG_MAPPING[config["model_type"]].from_dict(dict(config))
