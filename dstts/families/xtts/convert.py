"""Read Coqui's XTTS v2 and v1.1 files, export a folder that Coqui can load, and convert Coqui's training scripts."""

import json
import re
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from dstts.api import Clue, Folder, Model, UserError, files
from dstts.api.nn import submodule_tensors
from dstts.api.text import short_list, suggest
from dstts.families.xtts.config import ARCHITECTURE, Settings
from dstts.families.xtts.text import LONGEST_SENTENCE, TOKENIZER, TextTokenizer
from dstts.families.xtts.voices import Voice, exported_voices

MODEL = "model.pth"
CODEC = "dvae.pth"
MEL_STATS = "mel_stats.pth"
VOCABULARY = "vocab.json"
CONFIG = "config.json"
SPEAKERS = "speakers_xtts.pth"
FILES = (MODEL, CODEC, MEL_STATS, VOCABULARY, CONFIG, SPEAKERS)

# This maps Coqui's names for the decoding settings to dstts's.
DECODING = {
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "repetition_penalty": "repetition_penalty",
    "gpt_cond_chunk_len": "reference_chunk_seconds",
    "gpt_cond_len": "reference_seconds",
}
V1_MEL = {"reference_fft": 4096, "reference_window": 4096, "reference_hop": 1024}

_NOT_WEIGHTS = re.compile(
    r"gpt\.gpt_inference\.|gpt\.gpt\.wte\."  # Coqui adds these aliases when it loads a model for inference.
    r"|gpt\.gpt\.h\.\d+\.attn\.(masked_)?bias$"  # Old versions of transformers stored these causal masks.
    r"|torch_mel_spectrogram_|dvae\.discrete_loss\."
)
_OLD_WEIGHT_NORM = {
    ".weight_g": ".parametrizations.weight.original0",
    ".weight_v": ".parametrizations.weight.original1",
}

FORMAT = "dstts-coqui-export"
FORMAT_VERSION = 1
LANGUAGES = ("en", "es", "fr", "de", "it", "pt", "pl", "tr", "ru", "nl", "cs", "ar", "zh-cn", "hu", "ko", "ja", "hi")
# Coqui can load a model that differs in these settings. Its code fixes every other size.
_ADJUSTABLE = {
    "codec": {"codes"},
    "gpt": {"layers", "width", "heads", "text_tokens", "text_positions", "code_positions", "trains_on_text_stop"},
}

_RECIPE_RATE = 22050  # A recipe gives lengths in samples.
_BASE_MODEL_KEYS = ("gpt_", "mel_norm_file", "dvae_checkpoint", "tokenizer_file")


def recognises(clue: Clue) -> bool:
    if clue.script:
        return clue.script.calls("GPTTrainerConfig")
    return bool(re.search(r'"model"\s*:\s*"xtts"', clue.text, re.IGNORECASE)) or clue.has_tensor("gpt.", "xtts.")


def stock_voices(model: Model) -> dict[str, Voice]:
    """Read the speakers that are stored beside a published XTTS model, if it comes with any."""
    path = model.source.parent / SPEAKERS
    if not path.is_file():
        return {}
    try:
        stored = files.read_pickle(path).items()
        return {name: Voice(each["gpt_cond_latent"][0], each["speaker_embedding"].flatten()) for name, each in stored}
    except (AttributeError, KeyError, TypeError, IndexError) as error:
        raise UserError(f"{path} does not hold XTTS's voices. Download it again, or remove it.") from error


def read_coqui(path: Path) -> Model:
    """Read an XTTS model from Coqui's model folder, its weights file, or a checkpoint of Coqui's trainer."""
    file = _model_file(path)
    content = files.read_pickle(file)
    weights = _canonical_tensors(content, file)
    config = (
        files.read_json(file.parent / CONFIG)
        if (file.parent / CONFIG).is_file()
        else _dict_or_empty(content.get("config"))
    )
    arguments = _dict_or_empty(config.get("model_args"))
    if "gpt_n_heads" not in arguments:
        raise UserError(f"{file} needs the {CONFIG} of an XTTS model beside it, with model_args.gpt_n_heads.")

    hub_id = "coqui/XTTS-v2" if "gpt.conditioning_perceiver.latents" in weights else "coqui/XTTS-v1"
    if not any(name.startswith("dvae.") for name in weights):
        codec = _companion(file, CODEC, arguments.get("dvae_checkpoint"), hub_id)
        weights |= _canonical_tensors(files.read_pickle(codec), codec, prefix="dvae.")
    # Coqui's trainer also prefers this file to the model's own copy.
    statistics = file.parent / MEL_STATS
    if statistics.is_file():
        weights |= _canonical_tensors({"mel_stats": files.read_pickle(statistics)}, statistics)
    vocabulary = files.read_text(_companion(file, VOCABULARY, arguments.get("tokenizer_file"), hub_id)).encode()
    metadata = {
        "languages": sorted(TextTokenizer(vocabulary).languages, key=lambda language: language != "en"),
        "longest_sentence": LONGEST_SENTENCE,
        "model": _sections(weights, config, arguments, file),
    }
    return Model(metadata, weights, {TOKENIZER: vocabulary}, source=file, published=True)


def _model_file(path: Path) -> Path:
    """Find the weights file at a path. In Coqui's training folder, that is the best checkpoint, or else the newest."""
    numbered = [file for file in path.glob("*.pth") if re.fullmatch(r"(best_model|checkpoint)_\d+", file.stem)]
    numbered.sort(key=lambda file: (file.name.startswith("best"), int(file.stem.rpartition("_")[2])), reverse=True)
    for candidate in (path, path / MODEL, path / "best_model.pth", *numbered):
        if candidate.is_file():
            return candidate
    raise files.unsupported_model_error(path)


def _companion(model: Path, name: str, configured: str | None, hub_id: str) -> Path:
    """Find a file that belongs to a model, either beside its weights or at the path that its config gives."""
    for candidate in (model.parent / name, Path(configured or model.parent / name)):
        if candidate.is_file():
            return candidate
    raise UserError(
        f"{model.parent} has no {name}, which training needs. Put the one that belongs to this model there: "
        f"for the published model it is https://huggingface.co/{hub_id}/resolve/main/{name}"
    )


def _dict_or_empty(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _canonical_tensors(content: Any, file: Path, prefix: str = "") -> dict[str, Tensor]:
    """Return a Coqui checkpoint's weights, with wrapper prefixes removed and old weight norm names updated.

    Tensors that are not weights, such as aliases and stored attention masks, are dropped.
    """
    stored = content.get("model", content) if isinstance(content, Mapping) else None
    if not isinstance(stored, Mapping) or not stored or not all(isinstance(t, Tensor) for t in stored.values()):
        raise UserError(f"{file} does not hold a model's tensors by name.")
    weights = {}
    for name, tensor in stored.items():
        name = prefix + re.sub(r"^(module\.)?(xtts\.)?", "", name)
        for old, new in _OLD_WEIGHT_NORM.items():
            name = name.removesuffix(old) + new if name.endswith(old) else name
        if not _NOT_WEIGHTS.match(name):
            weights[name] = tensor
    return weights


def _sections(
    weights: Mapping[str, Tensor], config: Mapping[str, Any], arguments: Mapping[str, Any], file: Path
) -> dict[str, Any]:
    """Infer the `model` section of a dstts config from a Coqui model's tensor shapes and its own config."""

    def shape(name: str) -> tuple[int, ...]:
        if name not in weights or weights[name].ndim != 2:
            raise UserError(f"{file} does not fit the model: it lacks the matrix {name}.")
        return tuple(weights[name].shape)

    # Some fine-tuned models lack the vocabulary size in their config, so sizes come from the embedding matrices.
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
        "decoding": {setting: config[key] for key, setting in DECODING.items() if key in config},
    }


def to_coqui(model: Model, language_as: Mapping[str, str] | None = None) -> Folder:
    """Convert an exported XTTS model to a folder that Coqui loads. `language_as` maps languages to Coqui's tags."""
    settings = Settings.model_validate(model.config["model"])
    language_as = language_as or {}
    _require_coquis_sizes(settings)
    vocabulary, languages = _vocabulary(model.file(TOKENIZER), settings.gpt.text_tokens, language_as)
    if unreachable := [code for code in model.config["languages"] if code not in (*LANGUAGES, *language_as)]:
        warnings.warn(
            f"stock Coqui refuses the language {short_list(unreachable)}. "
            f"To use it there, export it under a tag that you can spare: --language-as {unreachable[0]}=cs",
            stacklevel=1,
        )
    config = _config(settings, languages) | {"step": model.config["step"]}
    pickles = {
        MODEL: {"model": {name: t for name, t in model.weights.items() if not name.startswith("dvae.")}},
        CODEC: submodule_tensors("dvae", model.weights),
        MEL_STATS: model.weights["mel_stats"],
        # Coqui unpacks each speaker's two values by their order.
        SPEAKERS: {
            name: {"gpt_cond_latent": voice.latents[None], "speaker_embedding": voice.speaker[None, :, None]}
            for name, voice in exported_voices(model).items()
        },
    }
    writers = {name: partial(files.write_pickle, value) for name, value in pickles.items()}
    return Folder(config, {VOCABULARY: vocabulary, **writers})


def _require_coquis_sizes(settings: Settings) -> None:
    v1 = {"mel": V1_MEL, "gpt": {"perceiver_layers": 0}}
    coqui = Settings.model_validate({} if settings.gpt.perceiver_layers else v1)
    for section in ARCHITECTURE:
        for key, value in getattr(settings, section):
            fixed = getattr(getattr(coqui, section), key)
            if value != fixed and key not in _ADJUSTABLE.get(section, ()):
                raise UserError(
                    f"Coqui cannot load this model: its model.{section}.{key} is {value}, and Coqui's is always "
                    f"{fixed}. Export it with --format dstts."
                )


def _vocabulary(serialised: bytes, embeddings: int, language_as: Mapping[str, str]) -> tuple[bytes, list[str]]:
    """Return the content of Coqui's vocab.json, and the languages that Coqui can synthesise with it."""
    tokenizer = TextTokenizer(serialised)
    spec = json.loads(serialised)
    renamed: dict[str, str] = {}
    for language, alias in language_as.items():
        if language not in tokenizer.languages:
            raise UserError(
                f"--language-as: the model has no language '{language}'. {suggest(language, tokenizer.languages)}"
            )
        if alias not in LANGUAGES:
            raise UserError(f"--language-as: Coqui has no language '{alias}'. {suggest(alias, LANGUAGES)}")
        if {f"[{language}]", f"[{alias}]"} & renamed.keys():
            raise UserError(f"--language-as: '{language}' or '{alias}' is named twice.")
        # The two tags swap ids, so no embedding moves and none is lost.
        renamed |= {f"[{language}]": f"[{alias}]", f"[{alias}]": f"[{language}]"}
    ids = {renamed.get(token, token): index for token, index in (spec["model"]["vocab"] | tokenizer.ids).items()}
    if tokenizer.size < embeddings:  # Coqui sizes its embedding matrices by the largest id.
        ids[f"[unused{embeddings - 1}]"] = embeddings - 1
    spec["model"]["vocab"] = ids
    for token in spec["added_tokens"]:
        token["content"] = renamed.get(token["content"], token["content"])
    return json.dumps(spec, ensure_ascii=False).encode(), [code for code in LANGUAGES if f"[{code}]" in ids]


def _config(settings: Settings, languages: list[str]) -> dict[str, Any]:
    gpt = settings.gpt
    codes = settings.codec.codes
    decoding = {key: getattr(settings.decoding, setting) for key, setting in DECODING.items()}
    if not decoding["temperature"]:  # Coqui has no temperature of 0.
        decoding |= {"temperature": 1.0, "top_k": 1}
    lengths = {key: max(1, round(decoding[key])) for key in ("gpt_cond_len", "gpt_cond_chunk_len")}
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model": "xtts",
        "audio": {"sample_rate": settings.mel.sample_rate, "output_sample_rate": settings.vocoder.sample_rate},
        "model_args": {
            "gpt_layers": gpt.layers,
            "gpt_n_model_channels": gpt.width,
            "gpt_n_heads": gpt.heads,
            "gpt_number_text_tokens": gpt.text_tokens,
            "gpt_max_text_tokens": gpt.max_tokens,
            "gpt_max_audio_tokens": gpt.code_positions - 3,
            "gpt_num_audio_tokens": codes + 2,
            "gpt_start_audio_token": codes,
            "gpt_stop_audio_token": codes + 1,
            "gpt_use_perceiver_resampler": gpt.perceiver_layers > 0,
            "decoder_input_dim": gpt.width,
        },
        "languages": languages,
        **decoding | lengths,
        "max_ref_len": 30,
    }


def convert_recipe(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Convert a script for Coqui's XTTS trainer to dstts config values, and return them with notes for the user.

    A setting that the script leaves out gets Coqui's default.
    """
    script = files.Script(path)
    if not script.calls("GPTTrainerConfig"):
        raise UserError(f"{path} is no recipe for Coqui's XTTS: it makes no GPTTrainerConfig.")
    keys, unknown = script.keywords("GPTTrainerConfig")
    trainer, also_unknown = script.keywords("TrainerArgs")
    model = keys.pop("model_args", {})
    notes = [f"Converted from {path}. Its batch is taken as that of all GPUs together."]
    try:
        base = model.pop("xtts_checkpoint", None)
        if not (base and Path(base).is_file()):
            base = "coqui/XTTS-v2" if model.get("gpt_use_perceiver_resampler") else "coqui/XTTS-v1"
            notes.append(f"Its xtts_checkpoint is not here, so the base is {base}, which training downloads.")
        shortest = model.pop("min_conditioning_length", 66150)
        longest = model.pop("max_conditioning_length", 132300)
        losses = {"codes": model.pop("gpt_loss_mel_ce_weight", 1.0), "text": model.pop("gpt_loss_text_ce_weight", 0.01)}
        phase = {"name": "pretrain", "epochs": keys.pop("epochs", 1000), "lr": keys.pop("lr", 5e-6), "losses": losses}
        config = {
            "model": {
                "base": base,
                "training": {"reference_seconds": [shortest / _RECIPE_RATE, longest / _RECIPE_RATE]},
            },
            "batch": {"clips": keys.pop("batch_size", 32) * trainer.pop("grad_accum_steps", 1)},
            "optimizers": {"gpt": keys.pop("optimizer_params", None) or {}},
            "save": {"every": keys.pop("save_step", 10_000), "keep": keys.pop("save_n_checkpoints", 5)},
            "evaluate": {"sentences": [each["text"] for each in keys.pop("test_sentences", ()) if "text" in each]},
            "phases": [phase | {"clip_norm": keys.pop("grad_clip", 0) or 0}],
        }
    except (TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{path} has a setting of the wrong kind ({error}). Compare it with Coqui's recipe.") from error
    if keys.get("optimizer") == "AdamW":
        del keys["optimizer"]
    unread = [*keys, *(f"model_args.{key}" for key in model if not key.startswith(_BASE_MODEL_KEYS)), *trainer]
    if dropped := dict.fromkeys([*unknown, *also_unknown, *unread]):
        notes.append(f"Not carried over: {', '.join(dropped)}.")
    return config, notes
