"""The pretrained weights of a run: `model.base`, and the three files of `model.pretrained`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dstts.api.bases import Bases, ModelSettings, Published, blaming, located, outlived
from dstts.config.schema import overlay, validate
from dstts.errors import ConfigError, Key, UserError, some
from dstts.families.styletts2.config import ARCHITECTURE, PRESETS, Settings
from dstts.families.styletts2.convert import checkpoints
from dstts.families.styletts2.networks import BUILDERS, FIRST_STAGE, STORED, networks_in
from dstts.families.styletts2.text import SYMBOLS
from dstts.nn.slm import SlmDiscriminator
from dstts.nn.styletts.discriminators import build_slm
from dstts.nn.styletts.names import leaves
from dstts.storage.export import Model
from dstts.storage.tensors import check_tensors, load_tensors, named_tensors, not_finite, under

HELPERS = {"text_aligner": "aligner", "pitch_extractor": "pitch", "bert": "bert"}  # to their keys in `pretrained`

_AT = ("model",)
# The settings that only one network depends on. A base that lacks the network leaves them open.
_OWNERS = {
    "multispeaker": "diffusion",
    "diffusion": "diffusion",
    "longest_duration": "predictor",
    "bert": "bert",
    "aligner": "text_aligner",
    "discriminators": "discriminators",
    "slm": "slm",
}
# Between one speaker and many, the denoiser's norms and its layer for the reference differ, and nothing else.
_OF_SPEAKERS = re.compile(r"to_features\.|\.norm(_context)?\.")


class StyleBases(Bases[Settings]):
    """A base may hold only some of the networks, and up to three more files may add to it."""

    def read(self, base: str, stage: str = "all") -> Model:
        model = super().read(base)
        if unexpected := [name for name in model.weights if name.split(".")[0] not in STORED]:
            raise UserError(f"{model.source} does not fit the model: it has the unexpected {some(unexpected)}.")
        kept = FIRST_STAGE if stage == "first" else STORED
        return replace(model, weights={name: t for name, t in model.weights.items() if name.split(".")[0] in kept})

    def settings_of(self, model: Model) -> Settings:
        if not model.published:
            return super().settings_of(model)
        return validate(Settings, overlay(*checkpoints.implied_settings(model)), (str(model.source),))

    def origin(self, given: Mapping[str, Any]) -> ModelSettings:
        """The original's configs need neither a base nor a preset, since they spell out the sizes."""
        if "width" in given and not (given.get("base") or given.get("preset")):
            return ModelSettings()
        return super().origin(given)

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        origin = self.origin(given)
        chosen = validate(Settings, {key: given[key] for key in ("base_stage", "pretrained") if key in given}, _AT)
        if resumed and outlived(origin.base, resumed):
            return super().settings(overlay({key: resumed[key] for key in ("base_stage", "training")}, given), resumed)

        start = PRESETS[origin.preset] if origin.preset else {}
        sources: dict[Key, Model] = {}  # by the key that names each
        in_base: set[str] = set()
        if origin.base:
            location = located(origin.base)
            stage = chosen.base_stage
            with blaming("base"):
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
            with blaming("pretrained", key):
                if name in in_base:
                    start = overlay(start, checkpoints.bert_sizes(path) if name == "bert" else {})
                elif resumed and not path.exists() and resumed["pretrained"][key] == str(path):
                    start = overlay(start, {key: resumed[key]})
                else:
                    sources["pretrained", key] = checkpoints.read_helper(name, path)
        if "pitch_extractor" not in in_base and chosen.pretrained.pitch is None:
            # JDC is never trained, so without its weights it gives noise. A resumed run keeps what it has used.
            given = {"pitch": resumed["pitch"] if resumed else "yin", **given}
        settings = _fitted(start, given, sources)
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
    """Those that the user may change, and those that its weights fix."""
    if source.published:
        likely, sizes = checkpoints.implied_settings(source)
    else:
        likely = BASES.settings_of(source).lasting()
        sizes = {key: likely[key] for key in (*ARCHITECTURE, "aligner", "discriminators")}
    present = networks_in(source.weights)
    fixed = {key: size for key, size in sizes.items() if _OWNERS.get(key, "decoder") in present}
    return overlay(likely, sizes), fixed


def _fitted(start: Mapping[str, Any], given: Mapping[str, Any], sources: Mapping[Key, Model]) -> Settings:
    """The user's settings over those of the sources. None may contradict their weights."""
    fixed = {}
    for at, source in sources.items():
        with blaming(*map(str, at)):
            likely, fixed[at] = _implied_settings(source)
        start = overlay(start, likely)
    if ("pretrained", "aligner") in sources:
        start = overlay(start, {"aligner": {"kind": "asr"}})
    if ("pretrained", "pitch") in sources:
        start = overlay(start, {"pitch": "jdc"})
    settings = validate(Settings, overlay(start, given), _AT)
    ours = dict(leaves(settings.model_dump(mode="json")))
    for at, source in sources.items():
        for key, size in leaves(fixed[at]):
            if _as_text(ours[key]) != _as_text(size) and key[0] not in ("slm", "multispeaker"):
                problem = f"{source.source} has {key[-1]} {_as_text(size)}, and its weights depend on that."
                raise ConfigError((*_AT, *(key if key in dict(leaves(given)) else at)), problem)
    return settings


def _as_text(value: object) -> str:
    """A config's values are still text."""
    return str(value).replace("'", "").lower()


def _check_text_settings(settings: Settings, resumed: Mapping[str, Any] | None) -> None:
    if settings.tokens < len(SYMBOLS):
        raise ConfigError((*_AT, "tokens"), f"StyleTTS2's symbol table needs at least {len(SYMBOLS)}.")
    texts = settings.adversarial.texts
    if texts and not texts.is_file() and not (resumed and resumed["adversarial"]["texts"] == str(texts)):
        problem = f"there is no file at {texts}. Give out-of-distribution texts, or null to use only the dataset's."
        raise ConfigError((*_AT, "adversarial", "texts"), problem)


def source_of(settings: Settings, name: str) -> Model | None:
    """What holds a component's pretrained weights."""
    if name == "pitch_extractor" and settings.pitch != "jdc":
        return None
    base = BASES.read(settings.base, settings.base_stage) if settings.base else None
    if base and name in networks_in(base.weights):
        return base
    path = getattr(settings.pretrained, HELPERS[name]) if name in HELPERS else None
    return checkpoints.read_helper(name, path) if path else None


def changes_speakers(settings: Settings, source: Model) -> bool:
    _, fixed = _implied_settings(source)
    return _as_text(fixed.get("multispeaker", settings.multispeaker)) != _as_text(settings.multispeaker)


def check_pretrained(settings: Settings, name: str, source: Model, backbone: dict[str, Any]) -> bool:
    """Raises unless the weights fit. An SLM head of another size, or for another SLM, only gives False."""
    with torch.device("meta"):
        module = build_slm(backbone, settings).head if name == "slm" else BUILDERS[name](settings)
    stored, fresh = _stored_and_fresh(settings, name, source, module)
    wanted = named_tensors(module)
    if name == "slm" and stored.keys() == wanted.keys() and any(stored[n].shape != wanted[n].shape for n in wanted):
        return False
    check_tensors(module, stored | fresh, f"'{name}' in {source.source}")
    if broken := not_finite(stored):
        raise UserError(f"'{name}' in {source.source} is not finite: {some(broken)}. Use an earlier checkpoint.")
    return True


def load_pretrained(settings: Settings, name: str, module: nn.Module) -> None:
    """Of the SLM, only the head."""
    source = source_of(settings, name)
    if source is None:
        raise UserError(f"neither model.base nor model.pretrained has weights for '{name}' any more. Put them back.")
    module = module.head if isinstance(module, SlmDiscriminator) else module
    stored, fresh = _stored_and_fresh(settings, name, source, module)
    load_tensors(module, stored | fresh, f"'{name}' in {source.source}")


def _stored_and_fresh(
    settings: Settings, name: str, source: Model, module: nn.Module
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The source's tensors, and the module's own that stay as they are."""
    stored = under(name, source.weights)
    if name != "diffusion" or not changes_speakers(settings, source):
        return stored, {}
    fresh = {inner: tensor for inner, tensor in named_tensors(module).items() if _OF_SPEAKERS.search(inner)}
    return {inner: tensor for inner, tensor in stored.items() if not _OF_SPEAKERS.search(inner)}, fresh
