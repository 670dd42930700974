"""Find and check a StyleTTS2 run's pretrained weights, in `model.base` and the three files of `model.pretrained`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from dstts.api import (
    Bases,
    ConfigError,
    Model,
    ModelSettings,
    Published,
    UserError,
    files,
    merge_settings,
    validate_settings,
)
from dstts.api.nn import build_on_meta, check_tensors, named_tensors, submodule_tensors
from dstts.api.text import short_list
from dstts.errors import Key
from dstts.families.styletts2 import text
from dstts.families.styletts2.config import ARCHITECTURE, PRESETS, Settings
from dstts.families.styletts2.convert import checkpoints
from dstts.families.styletts2.networks import BUILDERS, FIRST_STAGE, STORED, networks_in
from dstts.nn.styletts.discriminators import build_slm_head
from dstts.nn.styletts.names import leaves
from dstts.storage.tensors import not_finite

# This maps each helper network to its key in `model.pretrained`.
HELPERS = {"text_aligner": "aligner", "pitch_extractor": "pitch", "bert": "bert"}

_AT = ("model",)
# Only one network depends on each of these settings. They stay free if the base lacks that network.
_OWNERS = {
    "multispeaker": "diffusion",
    "diffusion": "diffusion",
    "longest_duration": "predictor",
    "bert": "bert",
    "aligner": "text_aligner",
    "discriminators": "discriminators",
    "slm": "slm",
}
# A single-speaker and a multi-speaker denoiser differ only in their norms and their layer for the reference style.
_SPEAKER_SPECIFIC = re.compile(r"to_features\.|\.norm(_context)?\.")


class StyleBases(Bases[Settings]):
    """Read the pretrained StyleTTS2 model that a run starts from, which may hold only some of the networks.

    Separate files may supply the text aligner, the pitch extractor and PL-BERT.
    """

    def read(self, base: str, stage: str = "all") -> Model:
        model = super().read(base)
        if unexpected := [name for name in model.weights if name.split(".")[0] not in STORED]:
            raise UserError(f"{model.source} does not fit the model: it has the unexpected {short_list(unexpected)}.")
        networks = FIRST_STAGE if stage == "first" else STORED
        return replace(model, weights={name: t for name, t in model.weights.items() if name.split(".")[0] in networks})

    def settings_of(self, model: Model) -> Settings:
        if not model.published:
            return super().settings_of(model)
        return validate_settings(Settings, merge_settings(*checkpoints.implied_settings(model)), (str(model.source),))

    def origin(self, given: Mapping[str, Any]) -> ModelSettings:
        """Return which base model or preset a config starts from, as given by `model.base` and `model.preset`.

        A config that lists the network's sizes itself, as upstream's do, needs neither.
        """
        if "width" in given and not (given.get("base") or given.get("preset")):
            return ModelSettings()
        return super().origin(given)

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        origin = self.origin(given)
        chosen = validate_settings(
            Settings, {key: given[key] for key in ("base_stage", "pretrained") if key in given}, _AT
        )
        if resumed and files.resumes_without_base(origin.base, resumed):
            return super().settings(
                merge_settings({key: resumed[key] for key in ("base_stage", "training")}, given), resumed
            )

        start = PRESETS[origin.preset] if origin.preset else {}
        sources: dict[Key, Model] = {}  # Each is stored under the config key that names it.
        in_base: set[str] = set()
        if origin.base:
            location = files.located(origin.base)
            stage = chosen.base_stage
            with files.blaming("base"):
                self.fetch(location)
                if "base_stage" not in given and checkpoints.is_first_stage(self.read(location).source):
                    stage = "first"
                sources["base",] = self.read(location, stage)
            in_base = networks_in(sources["base",].weights)
            given = {**given, "base": location, "base_stage": stage}
            start = {"training": {"fine_tune": "predictor" in in_base}}
        for name, key in HELPERS.items():
            path = getattr(chosen.pretrained, key)
            if path is None:
                continue
            with files.blaming("pretrained", key):
                if name in in_base:
                    start = merge_settings(start, checkpoints.bert_sizes(path) if name == "bert" else {})
                elif resumed and not path.exists() and resumed["pretrained"][key] == str(path):
                    start = merge_settings(start, {key: resumed[key]})
                else:
                    sources["pretrained", key] = checkpoints.read_helper(name, path)
        if "pitch_extractor" not in in_base and chosen.pretrained.pitch is None:
            # JDC is never trained, so without pretrained weights it outputs noise. A resumed run keeps its pitch
            # extractor.
            given = {"pitch": resumed["pitch"] if resumed else "yin", **given}
        settings = _merge_with_sources(start, given, sources)
        _check_text_settings(settings, resumed)
        return settings


BASES = StyleBases(
    "styletts2",
    Settings,
    PRESETS,
    sizes=ARCHITECTURE,
    published=Published(checkpoints.read_checkpoint, ("*.pth", "*.yml"), checkpoints.recognises),
)


def _implied_settings(source: Model) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return all settings of a pretrained StyleTTS2, and separately those that cannot change without new weights."""
    if source.published:
        guessed, sizes = checkpoints.implied_settings(source)
    else:
        guessed = BASES.settings_of(source).lasting()
        sizes = {key: guessed[key] for key in (*ARCHITECTURE, "aligner", "discriminators")}
    fixed = {key: size for key, size in sizes.items() if _OWNERS.get(key, "decoder") in networks_in(source.weights)}
    return merge_settings(guessed, sizes), fixed


def _merge_with_sources(start: Mapping[str, Any], given: Mapping[str, Any], sources: Mapping[Key, Model]) -> Settings:
    """Apply the user's settings over those of the pretrained models, and refuse any that contradict their weights."""
    fixed = {}
    for at, source in sources.items():
        with files.blaming(*map(str, at)):
            guessed, fixed[at] = _implied_settings(source)
        start = merge_settings(start, guessed)
    if ("pretrained", "aligner") in sources:
        start = merge_settings(start, {"aligner": {"kind": "asr"}})
    if ("pretrained", "pitch") in sources:
        start = merge_settings(start, {"pitch": "jdc"})
    settings = validate_settings(Settings, merge_settings(start, given), _AT)
    values = dict(leaves(settings.model_dump(mode="json")))
    for at, source in sources.items():
        for key, size in leaves(fixed[at]):
            if _as_text(values[key]) != _as_text(size) and key[0] not in ("slm", "multispeaker"):
                problem = f"{source.source} has {key[-1]} {_as_text(size)}, and its weights depend on that."
                raise ConfigError((*_AT, *(key if key in dict(leaves(given)) else at)), problem)
    return settings


def _as_text(value: object) -> str:
    """Normalise a setting to a string for comparison, since values read from a config file are still strings."""
    return str(value).replace("'", "").lower()


def _check_text_settings(settings: Settings, resumed: Mapping[str, Any] | None) -> None:
    if settings.tokens < len(text.SYMBOLS):
        raise ConfigError((*_AT, "tokens"), f"StyleTTS2's symbol table needs at least {len(text.SYMBOLS)}.")
    texts = settings.adversarial.texts
    if texts and not texts.is_file() and not (resumed and resumed["adversarial"]["texts"] == str(texts)):
        problem = f"there is no file at {texts}. Give out-of-distribution texts, or null to use only the dataset's."
        raise ConfigError((*_AT, "adversarial", "texts"), problem)


def source_of(settings: Settings, name: str) -> Model | None:
    """Return the base model or helper file that holds a component's pretrained weights, or None if neither does."""
    if name == "pitch_extractor" and settings.pitch != "jdc":
        return None
    base = BASES.read(settings.base, settings.base_stage) if settings.base else None
    if base and name in networks_in(base.weights):
        return base
    path = getattr(settings.pretrained, HELPERS[name]) if name in HELPERS else None
    return checkpoints.read_helper(name, path) if path else None


def changes_speakers(settings: Settings, source: Model) -> bool:
    """Return whether `model.multispeaker` differs from the value that a pretrained model was trained with."""
    _, fixed = _implied_settings(source)
    return _as_text(fixed.get("multispeaker", settings.multispeaker)) != _as_text(settings.multispeaker)


def check_pretrained(settings: Settings, name: str, source: Model, backbone: dict[str, Any]) -> bool:
    """Raise an error unless a component's pretrained weights are finite and fit its architecture.

    Return False instead of raising for an SLM head that has another size or was trained for another SLM.
    """
    module: nn.Module
    if name == "slm":
        module = build_on_meta(lambda: build_slm_head(backbone, settings))
    else:
        module = build_on_meta(lambda: BUILDERS[name](settings))
    stored, initial = _stored_and_initial(settings, name, source, module)
    wanted = named_tensors(module)
    if name == "slm" and stored.keys() == wanted.keys() and any(stored[n].shape != wanted[n].shape for n in wanted):
        return False
    check_tensors(module, stored | initial, f"'{name}' in {source.source}")
    if broken := not_finite(stored):
        raise UserError(f"'{name}' in {source.source} is not finite: {short_list(broken)}. Use an earlier checkpoint.")
    return True


def pretrained_weights(settings: Settings, name: str, module: nn.Module) -> dict[str, Tensor]:
    """Return the pretrained tensors for a component's module. For the SLM, `module` must be its head."""
    source = source_of(settings, name)
    if source is None:
        raise UserError(f"neither model.base nor model.pretrained has weights for '{name}' any more. Put them back.")
    stored, initial = _stored_and_initial(settings, name, source, module)
    check_tensors(module, stored | initial, f"'{name}' in {source.source}")
    return stored | initial


def _stored_and_initial(
    settings: Settings, name: str, source: Model, module: nn.Module
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return a component's pretrained tensors, and the module's tensors that keep their random initial values."""
    stored = submodule_tensors(name, source.weights)
    if name != "diffusion" or not changes_speakers(settings, source):
        return stored, {}
    initial = {inner: tensor for inner, tensor in named_tensors(module).items() if _SPEAKER_SPECIFIC.search(inner)}
    return {inner: tensor for inner, tensor in stored.items() if not _SPEAKER_SPECIFIC.search(inner)}, initial
