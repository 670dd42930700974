"""An ONNX graph with the inputs and the output of the published one, and voices for the PyPI package `kokoro-onnx`."""

import io
import json
import warnings
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.kokoro.convert.makers import config_of
from dstts.families.kokoro.convert.voice_files import voice_packs
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.networks import Kokoro
from dstts.families.styletts2.networks.excitation import HARMONICS, SourceNoise
from dstts.families.styletts2.networks.generators import ShortSpectra
from dstts.storage.export import Folder, Model

OPSET = 17


class _SpectraByConvolution(ShortSpectra):
    """ONNX has no complex numbers."""

    def _waves(self) -> Tensor:
        """The windowed cosines above the negative sines: (2 * bins, 1, fft)."""
        turns = torch.arange(self.fft // 2 + 1, dtype=torch.float64)[:, None] * torch.arange(self.fft) / self.fft
        # Exact zeros, or rounding would decide between the angles of pi and -pi in the first and last bin.
        waves = torch.cat([(2 * torch.pi * turns).cos(), -(2 * torch.pi * turns).sin()])
        waves = torch.where(waves.abs() < 1e-9, 0, waves)
        return (waves.float() * self.window(torch.device("cpu")))[:, None]

    def __init__(self, fft: int, hop: int) -> None:
        super().__init__(fft, hop)
        self.waves, self.squares = self._waves(), self.window(torch.device("cpu")).square()[None, None]
        mirrored = torch.tensor([1.0, *[2.0] * (fft // 2 - 1), 1.0]).repeat(2)  # Inner bins stand for two.
        self.inverse = self.waves * mirrored[:, None, None] / fft

    def analyse(self, signal: Tensor) -> Tensor:
        padded = F.pad(signal[:, None], (self.fft // 2, self.fft // 2), mode="reflect")
        real, imaginary = F.conv1d(padded, self.waves, stride=self.hop).chunk(2, dim=1)
        slope = (imaginary / torch.where(real == 0, 1e-30, real)).atan()
        angle = torch.where(real >= 0, slope, torch.where(imaginary >= 0, slope + torch.pi, slope - torch.pi))
        return torch.cat([(real.square() + imaginary.square()).sqrt(), angle], dim=1)

    def synthesise(self, magnitudes: Tensor, angles: Tensor) -> Tensor:
        overlap = partial(F.conv_transpose1d, stride=self.hop, padding=self.fft // 2)
        spectra = torch.cat([magnitudes * angles.cos(), magnitudes * angles.sin()], dim=1)
        return (overlap(spectra, self.inverse) / overlap(torch.ones_like(angles[:, :1]), self.squares))[:, 0]


class _Graph(nn.Module):
    def __init__(self, network: Kokoro) -> None:
        super().__init__()
        self.kmodel, sizes = network, network.settings.decoder  # as the makers' own export script calls it
        network.decoder.generator.spectra = _SpectraByConvolution(sizes.istft_fft, sizes.istft_hop)

    def forward(self, input_ids: Tensor, style: Tensor, speed: Tensor) -> Tensor:
        prosody = self.kmodel.prosody(input_ids, style[0], speed)
        hiss = torch.randn(1, prosody.pitch.shape[1] * self.kmodel.settings.mel.hop, HARMONICS)
        return self.kmodel.sound(input_ids, style[0], prosody, SourceNoise(hiss))


def to_onnx(content: Model, language_as: Mapping[str, str]) -> Folder:
    model = KokoroModel.of_content(content, language_as)
    config = config_of(model, "dstts-onnx")
    return Folder(
        config, {"model.onnx": partial(_write_graph, model, config), "voices.bin": partial(_write_voices, model)}
    )


def _write_graph(model: KokoroModel, config: Mapping[str, object], path: Path) -> None:
    example = torch.zeros(1, 6, dtype=torch.long), next(iter(model.voices.values())), torch.ones(1)
    traced = io.BytesIO()
    torch.onnx.register_custom_op_symbolic("aten::mT", lambda g, x: g.op("Transpose", x, perm_i=[0, 2, 1]), OPSET)
    with warnings.catch_warnings(action="ignore"):  # The tracer remarks on every check of a length.
        torch.onnx.export(
            _Graph(model.network()).eval(),
            example,
            traced,  # type: ignore[arg-type]
            dynamo=False,  # torch.export cannot follow an LSTM whose length depends on the data.
            opset_version=OPSET,
            do_constant_folding=False,  # The weights keep their names, so the graph can be a base again.
            input_names=["input_ids", "style", "speed"],
            output_names=["waveform"],
            dynamic_axes={"input_ids": {1: "sequence_length"}, "waveform": {1: "num_samples"}},
        )
    graph = onnx.load_from_string(traced.getvalue())
    graph.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.helper.set_model_props(graph, {"kokoro_config": json.dumps(config)})  # kokoro-onnx reads the vocabulary there.
    path.write_bytes(graph.SerializeToString())


def _write_voices(model: KokoroModel, path: Path) -> None:
    """As `np.savez` would, but for a speaker who is called `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, pack in voice_packs(model.voices).items():
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, pack.numpy())
