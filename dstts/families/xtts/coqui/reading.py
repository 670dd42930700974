"""Reading XTTS v2 and v1.1 from Coqui's folder, or from a checkpoint of its trainer."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from dstts.errors import UserError
from dstts.families.xtts.base import Base
from dstts.families.xtts.voices import Voice
from dstts.files import read_json, read_text
from dstts.storage.pickles import read_pickle

MODEL, CODEC, MEL_STATS, VOCABULARY, CONFIG = "model.pth", "dvae.pth", "mel_stats.pth", "vocab.json", "config.json"
SPEAKERS = "speakers_xtts.pth"
FILES = (MODEL, CODEC, MEL_STATS, VOCABULARY, CONFIG, SPEAKERS)

# Our decoding settings by Coqui's names.
DECODING = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "repetition_penalty": "repetition_penalty",
    "gpt_cond_chunk_len": "reference_chunk_seconds",
    "gpt_cond_len": "reference_seconds",
}
V1_MEL = {"reference_fft": 4096, "reference_window": 4096, "reference_hop": 1024}

_NO_WEIGHTS = re.compile(
    r"gpt\.gpt_inference\.|gpt\.gpt\.wte\."  # second names that a model gains when Coqui loads it to speak
    r"|gpt\.gpt\.h\.\d+\.attn\.(masked_)?bias$"  # the causal masks that old versions of transformers stored
    r"|torch_mel_spectrogram_|dvae\.discrete_loss\."
)
_OLD_WEIGHT_NORM = {
    ".weight_g": ".parametrizations.weight.original0",
    ".weight_v": ".parametrizations.weight.original1",
}


def read_speakers(source: Path) -> dict[str, Voice]:
    """The stock voices, if the model comes with any."""
    if not (path := (source if source.is_dir() else source.parent) / SPEAKERS).is_file():
        return {}
    try:
        stored = read_pickle(path).items()
        return {name: Voice(each["gpt_cond_latent"][0], each["speaker_embedding"].flatten()) for name, each in stored}
    except (AttributeError, KeyError, TypeError, IndexError) as error:
        raise UserError(f"{path} does not hold XTTS's voices. Download it again, or remove it.") from error


def read_coqui(path: Path) -> Base:
    file = _model_file(path)
    content = read_pickle(file)
    weights = _tidy(content, file)
    config = read_json(file.parent / CONFIG) if (file.parent / CONFIG).is_file() else _fields(content.get("config"))
    arguments = _fields(config.get("model_args"))
    if "gpt_n_heads" not in arguments:
        raise UserError(f"{file} needs the {CONFIG} of an XTTS model beside it, with model_args.gpt_n_heads.")

    home = "coqui/XTTS-v2" if "gpt.conditioning_perceiver.latents" in weights else "coqui/XTTS-v1"
    if not any(name.startswith("dvae.") for name in weights):
        codec = _companion(file, CODEC, arguments.get("dvae_checkpoint"), home)
        weights |= _tidy(read_pickle(codec), codec, prefix="dvae.")
    # Coqui's trainer also prefers this file to the model's own copy.
    if (statistics := file.parent / MEL_STATS).is_file():
        weights |= _tidy({"mel_stats": read_pickle(statistics)}, statistics)
    vocabulary = read_text(_companion(file, VOCABULARY, arguments.get("tokenizer_file"), home))
    return Base(file, _sections(weights, config, arguments, file), vocabulary, weights, from_coqui=True)


def _model_file(path: Path) -> Path:
    """Of a trainer's folder, its best checkpoint, or else its newest."""
    numbered = [file for file in path.glob("*.pth") if re.fullmatch(r"(best_model|checkpoint)_\d+", file.stem)]
    numbered.sort(key=lambda file: (file.name.startswith("best"), int(file.stem.rpartition("_")[2])), reverse=True)
    for candidate in (path, path / MODEL, path / "best_model.pth", *numbered):
        if candidate.is_file():
            return candidate
    raise UserError(f"{path} has neither Coqui's {MODEL} nor a dstts export. Give the model's folder or its .pth file.")


def _companion(model: Path, name: str, configured: str | None, home: str) -> Path:
    """A file beside the model, or where the model's config says that it was."""
    for candidate in (model.parent / name, *([Path(configured)] if configured else [])):
        if candidate.is_file():
            return candidate
    raise UserError(
        f"{model.parent} has no {name}, which training needs. Put the one that belongs to this model there: "
        f"for the published model it is https://huggingface.co/{home}/resolve/main/{name}"
    )


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _tidy(content: Any, file: Path, prefix: str = "") -> dict[str, Tensor]:
    """The tensors under today's names, without their aliases."""
    stored = content.get("model", content) if isinstance(content, Mapping) else None
    if not isinstance(stored, Mapping) or not stored or not all(isinstance(t, Tensor) for t in stored.values()):
        raise UserError(f"{file} does not hold a model's tensors by name.")
    weights = {}
    for name, tensor in stored.items():
        name = prefix + re.sub(r"^(module\.)?(xtts\.)?", "", name)
        for old, new in _OLD_WEIGHT_NORM.items():
            name = name.removesuffix(old) + new if name.endswith(old) else name
        if not _NO_WEIGHTS.match(name):
            weights[name] = tensor
    return weights


def _sections(
    weights: Mapping[str, Tensor], config: Mapping[str, Any], arguments: Mapping[str, Any], file: Path
) -> dict[str, Any]:
    def shape(name: str) -> tuple[int, ...]:
        if name not in weights or weights[name].ndim != 2:
            raise UserError(f"{file} does not fit the model: it lacks the matrix {name}.")
        return tuple(weights[name].shape)

    # Fine-tunes are in use whose config does not tell their vocabulary's size, so the tables speak for themselves.
    text_tokens, width = shape("gpt.text_embedding.weight")
    has_perceiver = "gpt.prompt_embedding.weight" not in weights
    return {
        "mel": {} if has_perceiver else V1_MEL,
        "codec": {"codes": shape("gpt.mel_embedding.weight")[0] - 2},
        "gpt": {
            "layers": arguments.get("gpt_layers", 30),
            "width": width,
            "heads": arguments["gpt_n_heads"],
            "text_tokens": text_tokens,
            "text_positions": shape("gpt.text_pos_embedding.emb.weight")[0],
            "code_positions": shape("gpt.mel_pos_embedding.emb.weight")[0],
        }
        | ({} if has_perceiver else {"perceiver_layers": 0}),
        "decoding": {ours: config[theirs] for theirs, ours in DECODING.items() if theirs in config},
    }
