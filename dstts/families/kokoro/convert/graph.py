"""Read the weights from Kokoro's published ONNX graph, and export a graph that the package `kokoro-onnx` can run."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api import Folder, Model, UserError, files, styletts
from dstts.families.kokoro.convert import onnx_file
from dstts.families.kokoro.convert.makers import config_of
from dstts.families.kokoro.convert.voice_packs import voice_packs
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.networks import Kokoro

OPSET = 17

_LOW_PRECISION = {onnx_file.INT8, onnx_file.UINT8, onnx_file.FLOAT16, onnx_file.BFLOAT16}
_ROOT = re.compile(r"^(encoder|decoder|kmodel)\.")
# The graph's `F0.0/conv1` is `predictor.F0.0.conv1`, `cnn.0/cnn.0.0` is `cnn.0.0`, and `query_3` is `query` again.
_NODE_RENAMES = {
    r"^(F0|N|shared)\b": r"predictor.\1",
    r"\b(cnn\.\d+|asr_res)\.\1\.": r"\1.",
    r"(albert_layer_groups\.0.*)": lambda found: re.sub(r"_\d+\b", "", found[1]),
}
_GATES = (0, 2, 3, 1)  # These are the positions in ONNX of PyTorch's input, forget, cell and output gates.


def read_graph(path: Path) -> dict[str, Tensor]:
    """Read the weights from a Kokoro ONNX graph, and name them as the authors' `.pth` checkpoint does."""
    try:
        with files.reading(path):
            graph = onnx_file.read_onnx(path)
    except ValueError as error:
        raise UserError(
            f"cannot read {path} as an ONNX graph. It may be cut short, or a Git LFS pointer: download it again."
        ) from error
    if graph.data_types & _LOW_PRECISION:
        raise UserError(
            f"{path} is quantised or in half precision, so its weights cannot be trained. "
            "Use the fp32 graph, onnx/model.onnx."
        )
    stored = graph.weights
    # The ONNX exporter stores identical weights only once.
    copies = ((node.output[0], node.input[0]) for node in graph.nodes if node.op_type == "Identity")
    stored |= {copy: stored[original].clone() for copy, original in copies if original in stored}
    named = {_ROOT.sub("", name): tensor for name, tensor in stored.items() if _ROOT.match(name)}
    tensors = {name: tensor for name, tensor in named.items() if ".stft." not in name}
    # The other weights lost their names in the exporter's constant folding, but their nodes still have names.
    for node in graph.nodes:
        if len(node.input) > 1 and node.input[1] in stored and not _ROOT.match(node.input[1]):
            weights = [stored[name] for name in node.input[1:4] if name in stored]
            tensors |= {f"{_module_of(node.name)}.{name}": tensor for name, tensor in _unfolded(node.op_type, weights)}
    return tensors


def _module_of(node: str) -> str:
    name = ".".join(node.split("/")[2:-1])
    for pattern, replacement in _NODE_RENAMES.items():
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name


def _unfolded(operator: str, weights: list[Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Recover a layer's PyTorch parameters from the constant-folded weights of its ONNX node."""
    if operator == "MatMul":
        yield "weight", weights[0].mT.contiguous()
    elif operator in ("Conv", "ConvTranspose"):  # Weight norm is folded in.
        yield "weight_g", torch.norm_except_dim(weights[0])
        yield "weight_v", weights[0]
    elif operator == "LSTM" and len(weights) == 3:
        kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        for kind, both_ways in zip(kinds, (*weights[:2], *weights[2].chunk(2, dim=1)), strict=True):
            for suffix, tensor in zip(("", "_reverse"), both_ways, strict=False):
                yield f"{kind}_l0{suffix}", torch.cat([tensor.chunk(4)[gate] for gate in _GATES])


def to_onnx(export: Model) -> Folder:
    """Convert an exported Kokoro to an ONNX graph with the same inputs and output as the published graph."""
    model = KokoroModel.of(export)
    config = config_of(model, "dstts-onnx")
    return Folder(
        config, {"model.onnx": partial(_write_graph, model, config), "voices.bin": partial(_write_voices, model)}
    )


def _write_graph(model: KokoroModel, config: Mapping[str, object], path: Path) -> None:
    import onnx  # It is slow to import.

    example = torch.zeros(1, 6, dtype=torch.long), next(iter(model.voices.values())), torch.ones(1)
    traced = io.BytesIO()
    torch.onnx.register_custom_op_symbolic("aten::mT", lambda g, x: g.op("Transpose", x, perm_i=[0, 2, 1]), OPSET)
    with warnings.catch_warnings(action="ignore"):  # The tracer warns about every check of a length.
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
    """Write Kokoro's voices to an `.npz` archive, with one array of style vectors for each voice.

    `np.savez` is not used, since it cannot store a speaker who is named `file`.
    """
    with zipfile.ZipFile(path, "w") as archive:
        for name, pack in voice_packs(model).items():
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, pack.numpy())


class _Graph(nn.Module):
    """Wrap Kokoro in a module that takes the published ONNX graph's inputs: token ids, a style and a speed."""

    def __init__(self, network: Kokoro) -> None:
        super().__init__()
        self.kmodel = network  # The authors' export script uses this name, and so the weights get the same names.
        sizes = network.settings.decoder
        network.decoder.generator.spectra = _SpectraByConvolution(sizes.istft_fft, sizes.istft_hop)

    def forward(self, input_ids: Tensor, style: Tensor, speed: Tensor) -> Tensor:
        prosody = self.kmodel.prosody(input_ids, style[0], speed)
        noise = torch.randn(1, prosody.pitch.shape[1] * self.kmodel.settings.mel.hop, styletts.HARMONICS)
        return self.kmodel.sound(input_ids, style[0], prosody, styletts.SourceNoise(noise))


class _SpectraByConvolution(styletts.Stft):
    """Compute the short-time Fourier transform and its inverse as convolutions, since ONNX has no complex numbers."""

    def __init__(self, fft: int, hop: int) -> None:
        super().__init__(fft, hop)
        # The kernels have shape (2 * bins, 1, fft): the windowed cosines, followed by the negated sines.
        turns = torch.arange(fft // 2 + 1, dtype=torch.float64)[:, None] * torch.arange(fft) / fft
        waves = torch.cat([(2 * torch.pi * turns).cos(), -(2 * torch.pi * turns).sin()])
        # Zeros must be exact, or rounding would decide between the angles pi and -pi in the first and last bin.
        waves = torch.where(waves.abs() < 1e-9, 0, waves)
        self.waves = (waves.float() * self.window(torch.device("cpu")))[:, None]
        self.squares = self.window(torch.device("cpu")).square()[None, None]
        mirrored = torch.tensor([1.0, *[2.0] * (fft // 2 - 1), 1.0]).repeat(2)  # Inner bins count twice.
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
