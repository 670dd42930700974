"""Read the base model of an `llm` run: a transformers causal language model, a peft adapter, or an earlier export."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from dstts import api
from dstts.api.files import is_export, local, read_json, read_text
from dstts.api.lm import codec_files, transformers_config, with_vocab_size
from dstts.api.nn import named_tensors, whole_model
from dstts.families.llm import adapters
from dstts.families.llm.config import KNOWN, NEUTTS_BPE, PRESETS, PublishedModel, Settings
from dstts.families.llm.llama import HEAD, PlainLlama

TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
VOICES = "voices.safetensors"
DSTTS_KEY = "dstts"  # An export in transformers' format stores dstts's own settings under this key of config.json.
_SMALL_FILES = ("*.json", "*.jinja", "merges.txt", "tokenizer.model", VOICES)
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_HUB_FILES = (*_SMALL_FILES, _WEIGHTS[0], adapters.WEIGHTS[0], "codec/*")
_KEYS_OF_AN_EXPORT = (DSTTS_KEY, "format", "files", "exported_from")


def describe(folder: Path) -> api.Model:
    """Read a model's config and tokenizer, without its weights."""
    if not adapters.is_adapter(folder):
        return _describe(folder, folder)
    with _blaming_adapter(folder):
        base = _adapted_model(folder)
        # The adapter's tokenizer may have more tokens than its base's. If the base is an export, use the export's
        # tokenizer, which is final and has the codec and the voices beside it.
        has_tokenizer = (folder / TOKENIZER).is_file() and DSTTS_KEY not in read_json(base / "config.json")
        return _describe(base, folder if has_tokenizer else base)


def _describe(folder: Path, tokenizer_folder: Path) -> api.Model:
    architecture = read_json(folder / "config.json")
    if not PlainLlama.of(architecture):
        _require_transformers_code(architecture, folder)
    if architecture.get("quantization_config"):
        raise api.UserError(f"{folder} is quantised. Give the same model with 16 or 32 bits.")
    config = architecture.get(DSTTS_KEY)
    if config is None:
        known = _recognise(tokenizer_folder, architecture)
        config = {"model": known.settings.lasting(), "voices": dict.fromkeys(known.voices, "")}
    architecture = {key: value for key, value in architecture.items() if key not in _KEYS_OF_AN_EXPORT}
    speaks = config["model"]["codec"] is not None
    return api.Model(
        config | {"architecture": architecture}, {}, source=tokenizer_folder, published=True, speaks=speaks
    )


def _adapted_model(adapter: Path) -> Path:
    """Return the folder of the model that a peft adapter was trained on."""
    folder = local(adapters.base_of(adapter), _SMALL_FILES, refresh=False)
    if adapters.is_adapter(folder):
        raise api.UserError(f"{folder} is an adapter itself.")
    return folder


@contextmanager
def _blaming_adapter(adapter: Path) -> Iterator[None]:
    """Rephrase errors about a peft adapter's base model, which the user never named, to mention the adapter."""
    base = adapters.base_of(adapter)
    try:
        yield
    except api.UserError as error:
        remedy = f"To use another copy of that model, set {adapters.BASE_KEY} in its {adapters.CONFIG}."
        raise api.UserError(f"{adapter} is a peft adapter for {base}: {error} {remedy}") from error


def _require_transformers_code(architecture: Mapping[str, Any], folder: Path) -> None:
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    kind = architecture.get("model_type")
    custom_class = architecture.get("auto_map", {}).get("AutoModelForCausalLM", "").rpartition(".")[2]
    if custom_class and not (kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and hasattr(transformers, custom_class)):
        raise api.UserError(
            f"{folder} is a {custom_class} ({kind}), whose code is in its folder and not in transformers "
            f"{transformers.__version__}. dstts runs nothing from a model's folder."
        )
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise api.UserError(
            f"{folder} is a model of the type {kind}, which transformers {transformers.__version__} does not know as a "
            "causal language model."
        )


def _recognise(folder: Path, architecture: Mapping[str, Any]) -> PublishedModel:
    """Identify a published codec language model by its tokens or vocabulary size, or else return default settings."""
    neuphonic = architecture.get("neuphonic")
    if isinstance(neuphonic, dict) and neuphonic.get("input_format", "phonemes") != "phonemes":
        return PublishedModel(KNOWN["NeuTTS"].settings.model_copy(update={"layout": NEUTTS_BPE}), ())
    tokenizer = read_text(folder / TOKENIZER) if (folder / TOKENIZER).is_file() else None
    for known in KNOWN.values():
        layout = known.settings.layout
        if tokenizer is None and architecture.get("vocab_size") in known.vocab_sizes:
            return known
        if tokenizer and all(json.dumps(token) in tokenizer for token in (*layout.markers, layout.code_token(0))):
            return known
    return PublishedModel(Settings(), ())


def has_weights(folder: Path) -> bool:
    """Return whether a folder holds all of a model's weight files. An interrupted download may lack some shards."""
    sharded = [read_json(index).get("weight_map", {"": ""}).values() for index in folder.glob("*.index.json")]
    unsharded = [[pattern.replace("*", "")] for pattern in _WEIGHTS]
    return any(all((folder / name).is_file() for name in names) for names in [*sharded, *unsharded])


def read_transformers(folder: Path) -> api.Model:
    """Read a model with its memory-mapped weights. Transformers translates the tensor names of any unusual model."""
    model = describe(folder)
    is_adapter = adapters.is_adapter(folder)
    stored = BASES.fetch(adapters.base_of(folder), refresh=False) if is_adapter else folder
    if not has_weights(stored):
        raise api.UserError(f"{stored} lacks its weights, or some of their shards.")
    architecture = model.config["architecture"]
    llama = None if is_adapter else PlainLlama.of(architecture)
    if llama and (weights := llama.read_weights(folder)):
        return _with_weights(model, architecture, weights, tied=HEAD not in weights)
    from transformers import AutoModelForCausalLM

    # The config names no dtype, so "auto" takes that of the files. Any other dtype would copy the weights.
    options = {"config": transformers_config(architecture), "dtype": "auto", "trust_remote_code": False}
    network = whole_model(AutoModelForCausalLM, "model.base", str(stored), **options)
    if is_adapter:
        network = adapters.merge_adapter(network, folder)
        architecture = with_vocab_size(architecture, len(network.get_input_embeddings().weight))
    # Some configs claim tied embeddings, although their files hold two different matrices.
    tied = network.get_output_embeddings().weight is network.get_input_embeddings().weight
    return _with_weights(model, architecture, {name: t.detach() for name, t in named_tensors(network).items()}, tied)


def _with_weights(model: api.Model, architecture: dict[str, Any], weights: dict[str, Tensor], tied: bool) -> api.Model:
    config = model.config | {"architecture": architecture | {"tie_word_embeddings": tied}}
    return replace(model, config=config, weights=weights)


class LlmBases(api.Bases[Settings]):
    def fetch(self, base: str, refresh: bool = True) -> Path:
        """Return a base model's folder. From the Hub, download pickled weights only if there are no safetensors."""
        folder = super().fetch(base, refresh)
        if has_weights(folder) or (folder / adapters.WEIGHTS[0]).is_file():
            return folder
        return local(base, (*_SMALL_FILES, *_WEIGHTS, *adapters.WEIGHTS), refresh)

    def describe(self, base: str) -> api.Model:
        folder = local(base, _SMALL_FILES)
        if folder.is_file():
            raise api.UserError(f"{folder} is a file. Give the model's folder, which has its config.json.")
        is_published = (folder / "config.json").is_file() and not is_export(folder)
        return describe(folder) if is_published or adapters.is_adapter(folder) else self.read(base)

    def read_available(self, base: str) -> api.Model:
        """Read a base model, with its weights only if they are on disk. `dstts plan` and `dstts check` need none."""
        folder = local(base, _SMALL_FILES, refresh=False)
        if adapters.is_adapter(folder):
            folder = _adapted_model(folder)
        return self.read(base) if has_weights(folder) else self.describe(base)

    def download(self, base: str) -> None:
        self.open(base)

    def files_to_copy(self, key: str, folder: Path) -> Iterable[str]:
        return codec_files(folder)

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        settings = super().settings(given, resumed)
        phoneme_layout = KNOWN["NeuTTS"].settings.layout
        if resumed and settings.layout == NEUTTS_BPE and resumed["layout"] == phoneme_layout.model_dump(mode="json"):
            settings = settings.model_copy(update={"layout": phoneme_layout})  # This run began on phonemes.
        if settings.codec is None:
            problem = f"{settings.base} has no audio tokens. Set this key to a codec, such as kyutai/mimi."
            raise api.ConfigError(("model", "codec"), problem)
        if settings.base and settings.architecture:
            raise api.ConfigError(
                ("model", "architecture"), "it applies only to a preset. A base model keeps its own architecture."
            )
        if settings.lora and not settings.base:
            raise api.ConfigError(("model", "lora"), "adapters need a pretrained `base`.")
        return settings


def _recognises(clue: api.Clue) -> bool:
    return clue.path.name == adapters.CONFIG or any(name in clue.text for name in ("ForCausalLM", "LMHeadModel"))


BASES = LlmBases(
    "llm",
    Settings,
    PRESETS,
    published=api.Published(read_transformers, _HUB_FILES, _recognises),
)
