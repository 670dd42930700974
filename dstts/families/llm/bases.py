"""What `model.base` can name: a causal language model in transformers' format, or an earlier export."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dstts import api
from dstts.api.files import is_export, local, read_json, read_text
from dstts.api.nn import named_tensors, whole_model
from dstts.families.llm.config import KNOWN, PRESETS, Known, Settings
from dstts.families.llm.networks import config_of

TOKENIZER, TOKENIZER_CONFIG, VOICES = "tokenizer.json", "tokenizer_config.json", "voices.safetensors"
OURS = "dstts"  # In config.json, this key holds what an export in transformers' format has besides.
_SMALL_FILES = ("*.json", "*.jinja", "merges.txt", "tokenizer.model", VOICES)
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def describe(folder: Path) -> api.Model:
    """From its config and its tokenizer, without the weights."""
    architecture = read_json(folder / "config.json")
    _require_transformers_code(architecture, folder)
    ours = architecture.get(OURS)
    if ours is None:
        known = _recognise(folder, architecture)
        ours = {"model": known.settings.lasting(), "voices": dict.fromkeys(known.voices, "")}
    architecture = {key: value for key, value in architecture.items() if key not in (OURS, "format", "files")}
    speaks = ours["model"]["codec"] is not None
    return api.Model(ours | {"architecture": architecture}, {}, source=folder, published=True, speaks=speaks)


def _require_transformers_code(architecture: Mapping[str, Any], folder: Path) -> None:
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    kind = architecture.get("model_type")
    own_class = architecture.get("auto_map", {}).get("AutoModelForCausalLM", "").rpartition(".")[2]
    if own_class and not (kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and hasattr(transformers, own_class)):
        raise api.UserError(
            f"{folder} is a {own_class} ({kind}), whose code is in its folder and not in transformers "
            f"{transformers.__version__}. dstts runs nothing from a model's folder."
        )
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise api.UserError(
            f"{folder} is a model of the type {kind}, which transformers {transformers.__version__} does not know as a "
            "causal language model."
        )
    if architecture.get("quantization_config"):
        raise api.UserError(f"{folder} is quantised. Give the same model with 16 or 32 bits.")


def _recognise(folder: Path, architecture: Mapping[str, Any]) -> Known:
    tokenizer = read_text(folder / TOKENIZER) if (folder / TOKENIZER).is_file() else None
    for known in KNOWN.values():
        layout = known.settings.layout
        if tokenizer is None and architecture.get("vocab_size") in known.vocab_sizes:
            return known
        if tokenizer and all(json.dumps(token) in tokenizer for token in (*layout.markers, layout.code_token(0))):
            return known
    return Known(Settings(), ())


def has_weights(folder: Path) -> bool:
    """All of them, which a download that was interrupted has not."""
    for index in folder.glob("*.index.json"):
        if all((folder / name).is_file() for name in read_json(index).get("weight_map", {"": ""}).values()):
            return True
    return any((folder / pattern.replace("*", "")).is_file() for pattern in _WEIGHTS)


def read_transformers(folder: Path) -> api.Model:
    """Transformers knows how each architecture's files name their tensors, and it leaves them mapped."""
    from transformers import AutoModelForCausalLM

    model = describe(folder)
    if not has_weights(folder):
        raise api.UserError(f"{folder} lacks its weights, or some of their shards.")
    # Since this config has no precision, it takes that of the files. Any other would need a copy.
    options = {"config": config_of(model.config["architecture"]), "dtype": "auto", "trust_remote_code": False}
    network = whole_model(AutoModelForCausalLM, "model.base", str(folder), **options)
    # Some configs claim tied tables although the files have two that differ.
    tied = network.get_output_embeddings().weight is network.get_input_embeddings().weight
    config = model.config | {"architecture": model.config["architecture"] | {"tie_word_embeddings": tied}}
    return replace(model, config=config, weights={name: each.detach() for name, each in named_tensors(network).items()})


class LlmBases(api.Bases[Settings]):
    def fetch(self, base: str, refresh: bool = True) -> Path:
        """Of a Hub model that has both kinds of weights, only the safetensors."""
        folder = super().fetch(base, refresh)
        return folder if has_weights(folder) else local(base, (*_SMALL_FILES, *_WEIGHTS), refresh)

    def describe(self, base: str) -> api.Model:
        folder = local(base, _SMALL_FILES)
        if folder.is_file():
            raise api.UserError(f"{folder} is a file. Give the model's folder, which has its config.json.")
        return describe(folder) if (folder / "config.json").is_file() and not is_export(folder) else self.read(base)

    def at_hand(self, base: str) -> api.Model:
        """With its weights if they are here. `dstts plan` and `dstts check` do without."""
        return self.read(base) if has_weights(local(base, _SMALL_FILES, refresh=False)) else self.describe(base)

    def download(self, base: str) -> None:
        self.open(base)

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        settings = super().settings(given, resumed)
        if settings.codec is None:
            problem = f"{settings.base} does not speak yet. Give the codec that it shall learn, such as kyutai/mimi."
            raise api.ConfigError(("model", "codec"), problem)
        if settings.base and settings.architecture:
            raise api.ConfigError(("model", "architecture"), "it sizes a preset. A base has its own.")
        if settings.lora and not settings.base:
            raise api.ConfigError(("model", "lora"), "adapters need a pretrained `base`.")
        return settings


def _recognises(clue: api.Clue) -> bool:
    return any(name in clue.text for name in ("ForCausalLM", "LMHeadModel"))


BASES = LlmBases(
    "llm",
    Settings,
    PRESETS,
    published=api.Published(read_transformers, (*_SMALL_FILES, _WEIGHTS[0], "codec/*"), _recognises),
)
