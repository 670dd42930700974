"""The pretrained weights of a run: `model.base`, and the three files of `model.pretrained`."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dstts.api.bases import local, located, outlived
from dstts.config.schema import overlay, validate
from dstts.errors import ConfigError, Key, UserError, some
from dstts.families._old import Export, check_preset, export_at
from dstts.families.styletts2.base import Base
from dstts.families.styletts2.config import ARCHITECTURE, PRESETS, Settings
from dstts.families.styletts2.convert import checkpoints
from dstts.families.styletts2.convert.keys import leaves
from dstts.families.styletts2.convert.layout import STORED
from dstts.families.styletts2.critics import build_discriminators, build_slm
from dstts.families.styletts2.networks.model import ACOUSTIC, BUILDERS
from dstts.families.styletts2.text import SYMBOLS
from dstts.families.styletts2.voices import VOICES
from dstts.nn.slm import SlmDiscriminator
from dstts.storage import export as exported
from dstts.storage.tensors import check_tensors, load_tensors, named_tensors, not_finite

FIRST_STAGE = (*ACOUSTIC, "text_aligner", "pitch_extractor")
HELPERS = {"text_aligner": "aligner", "pitch_extractor": "pitch", "bert": "bert"}  # to their keys in `pretrained`

_AT = ("model",)
_HUB_FILES = (*checkpoints.FILES, exported.CONFIG, exported.WEIGHTS, VOICES)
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
_OF_SPEAKERS = re.compile(r"to_features\.|\.norm(_context)?\.")
_ORIGIN = ("base", "base_stage", "preset", "pretrained")


def lasting(settings: Settings) -> dict[str, Any]:
    """Without what belongs to one run: an export keeps these, and hands them on as a base."""
    fleeting: Any = dict.fromkeys((*_ORIGIN, "text"), True) | {"training": {"fine_tune"}, "adversarial": {"texts"}}
    return settings.model_dump(mode="json", exclude=fleeting)


def open_base(location: str, stage: str = "all") -> Base:
    """The base is only ever read. Its tensors are mapped, so this is quick."""
    path = local(location, _HUB_FILES)
    ignored = [name for name in STORED if stage == "first" and name not in FIRST_STAGE]
    export = export_at(path)
    base = base_of(export, ignored) if export else checkpoints.read_checkpoint(path, ignored)
    open_sizes = {key: value for key, value in base.sizes.items() if not base.has(_OWNERS.get(key, "decoder"))}
    sizes = {key: value for key, value in base.sizes.items() if key not in open_sizes}
    return replace(base, sizes=sizes, likely=overlay(base.likely, open_sizes))


def base_of(export: Export, ignored: Collection[str] = ()) -> Base:
    if (family := export.config["family"]) != "styletts2":
        raise UserError(f"{export.folder} is a model of the family {family}, not styletts2.")
    settings = validate(Settings, export.config["model"], (str(export.folder / exported.CONFIG), "model"))
    model = lasting(settings)
    sizes = {key: model[key] for key in (*ARCHITECTURE, "aligner", "discriminators")}
    tensors = {name: tensor for name, tensor in export.weights().items() if name.split(".")[0] not in ignored}
    if unexpected := [name for name in tensors if name.split(".")[0] not in STORED]:
        raise UserError(f"{export.folder} does not fit the model: it has the unexpected {some(unexpected)}.")
    return Base(export.folder, tensors, sizes, model, from_upstream=False, facts=export.config)


def model_settings(given: Mapping[str, Any], resumed: Mapping[str, Any] | None) -> Settings:
    """`resumed` is the `model` section of the checkpoint that the run goes on from."""
    check_preset(given, PRESETS)
    origin = validate(Settings, {key: given[key] for key in _ORIGIN if key in given}, _AT)
    if (origin.base and origin.preset) or not (origin.base or origin.preset or "width" in given):
        raise ConfigError(_AT, f"give either `base` (a model to fine-tune) or `preset` ({', '.join(PRESETS)}).")
    if resumed and outlived(origin.base, resumed):
        start = lasting(Settings.model_validate(resumed)) | {key: resumed[key] for key in ("base_stage", "training")}
        return validate(Settings, overlay(start, {**given, "base": resumed["base"]}), _AT)

    start = PRESETS[origin.preset] if origin.preset else {}
    sources: dict[Key, Base] = {}
    if origin.base:
        with _blaming("base"):
            location, stage = located(origin.base), origin.base_stage
            if "base_stage" not in given and checkpoints.is_first_stage(open_base(location).source):
                stage = "first"
            sources["base",] = open_base(location, stage)
        given = {**given, "base": location, "base_stage": stage}
        start = {"training": {"fine_tune": sources["base",].has("predictor")}}
    for name, key in HELPERS.items():
        if (path := getattr(origin.pretrained, key)) is None:
            continue
        with _blaming("pretrained", key):
            if origin.base and sources["base",].has(name):
                start = overlay(start, checkpoints.bert_sizes(path) if name == "bert" else {})
            elif resumed and not path.exists() and resumed["pretrained"][key] == str(path):
                start = overlay(start, {key: resumed[key]})
            else:
                sources["pretrained", key] = checkpoints.read_helper(name, path)
    for source in sources.values():
        start = overlay(overlay(start, source.likely), source.sizes)
    return _checked(start, given, sources, resumed)


def _checked(
    start: Mapping[str, Any], given: Mapping[str, Any], sources: Mapping[Key, Base], resumed: Mapping[str, Any] | None
) -> Settings:
    if ("pretrained", "aligner") in sources:
        start = overlay(start, {"aligner": {"kind": "asr"}})
    if ("pretrained", "pitch") in sources:
        start = overlay(start, {"pitch": "jdc"})
    settings = validate(Settings, overlay(start, given), _AT)
    now = dict(leaves(settings.model_dump(mode="json")))
    for at, source in sources.items():
        for key, value in leaves(source.sizes):
            if _as_text(now[key]) != _as_text(value) and key[0] not in ("slm", "multispeaker"):
                problem = f"{source.source} has {key[-1]} {_as_text(value)}, and its weights depend on that."
                raise ConfigError((*_AT, *(key if key in dict(leaves(given)) else at)), problem)
    if settings.tokens < len(SYMBOLS):
        raise ConfigError((*_AT, "tokens"), f"StyleTTS2's symbol table needs at least {len(SYMBOLS)}.")
    texts = settings.adversarial.texts
    if texts and not texts.is_file() and not (resumed and resumed["adversarial"]["texts"] == str(texts)):
        problem = f"there is no file at {texts}. Give out-of-distribution texts, or null to use only the dataset's."
        raise ConfigError((*_AT, "adversarial", "texts"), problem)
    return settings


def _as_text(value: object) -> str:
    """A config's values are still text."""
    return str(value).replace("'", "").lower()


@contextmanager
def _blaming(*key: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise ConfigError((*_AT, *key), str(error)) from error


def source_of(settings: Settings, name: str) -> Base | None:
    """Where a component's pretrained weights are."""
    if name == "pitch_extractor" and settings.pitch != "jdc":
        return None
    if settings.base and (base := open_base(settings.base, settings.base_stage)).has(name):
        return base
    path = getattr(settings.pretrained, HELPERS[name]) if name in HELPERS else None
    return checkpoints.read_helper(name, path) if path else None


def check_pretrained(settings: Settings, name: str, source: Base) -> None:
    with torch.device("meta"):
        module = build_discriminators(settings) if name == "discriminators" else BUILDERS[name](settings)
    _check(settings, name, source, module)


def head_fits(settings: Settings, source: Base, backbone: dict[str, Any]) -> bool:
    """False for a head that was trained on an SLM of another size, or is itself of another size."""
    with torch.device("meta"):
        head = build_slm(backbone, settings).head
    stored, wanted = source.weights("slm", head, settings), named_tensors(head)
    if stored.keys() == wanted.keys() and any(stored[name].shape != wanted[name].shape for name in wanted):
        return False
    _check(settings, "slm", source, head)
    return True


def _check(settings: Settings, name: str, source: Base, module: nn.Module) -> None:
    weights, fresh = _split(settings, name, source, module)
    check_tensors(module, weights | fresh, f"'{name}' in {source.source}")
    if broken := not_finite(weights):
        raise UserError(f"'{name}' in {source.source} is not finite: {some(broken)}. Use an earlier checkpoint.")


def changes_speakers(settings: Settings, source: Base) -> bool:
    return _as_text(source.sizes.get("multispeaker", settings.multispeaker)) != _as_text(settings.multispeaker)


def _split(
    settings: Settings, name: str, source: Base, module: nn.Module
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The stored tensors, and the module's own that stay as they are.

    Between one speaker and many, the denoiser's norms and its layer for the reference differ, and nothing else.
    """
    weights = source.weights(name, module, settings)
    if name != "diffusion" or not changes_speakers(settings, source):
        return weights, {}
    fresh = {inner: tensor for inner, tensor in named_tensors(module).items() if _OF_SPEAKERS.search(inner)}
    return {inner: tensor for inner, tensor in weights.items() if not _OF_SPEAKERS.search(inner)}, fresh


def load_pretrained(settings: Settings, name: str, module: nn.Module) -> None:
    """Of the SLM, only the head."""
    if (source := source_of(settings, name)) is None:
        raise UserError(f"neither model.base nor model.pretrained has weights for '{name}' any more. Put them back.")
    module = module.head if isinstance(module, SlmDiscriminator) else module
    weights, fresh = _split(settings, name, source, module)
    load_tensors(module, weights | fresh, f"'{name}' in {source.source}")
