"""Finding and checking what `model.base` names: Coqui's folder or checkpoint, an earlier export, or a Hub id."""

from dataclasses import replace

import torch
from torch import nn

from dstts.api.bases import local
from dstts.config.schema import validate
from dstts.errors import ConfigError, UserError, some
from dstts.families._old import export_at
from dstts.families.xtts.base import TOKENIZER, Base
from dstts.families.xtts.config import Settings
from dstts.families.xtts.coqui import reading
from dstts.families.xtts.lora import with_adapter_names
from dstts.families.xtts.networks.model import BUILDERS, PREFIXES
from dstts.families.xtts.text import TextTokenizer
from dstts.families.xtts.vocabulary import grow_rows
from dstts.files import read_text
from dstts.storage import export as exported
from dstts.storage.tensors import check_tensors, load_tensors, under

_HUB_FILES = [*reading.FILES, exported.WEIGHTS, TOKENIZER]


def open_base(location: str) -> Base:
    """The base is only ever read. Its tensors are mapped, so this is quick."""
    path = local(location, _HUB_FILES)
    if export := export_at(path):
        tokenizer = read_text(path / TOKENIZER)
        base = Base(path, export.config["model"], tokenizer, export.weights(), export.config["longest_sentence"])
    else:
        base = reading.read_coqui(path)
    try:
        settings = validate(Settings, base.sections)
    except ConfigError as error:
        raise UserError(f"{base.source} has sizes that cannot work: {error}") from error
    _check(base, settings)
    sections = settings.model_dump(mode="json", exclude={"lora"})
    return replace(base, sections={key: value for key, value in sections.items() if isinstance(value, dict)})


def _check(base: Base, settings: Settings) -> None:
    for name, prefix in PREFIXES.items():
        with torch.device("meta"):
            module = BUILDERS[name](settings)
        check_tensors(module, under(prefix, base.weights), str(base.source), prefix)
    statistics = base.weights.get("mel_stats")
    if statistics is None or statistics.shape != (settings.mel.bands,):
        raise UserError(f"{base.source} needs the tensor mel_stats, with {settings.mel.bands} values.")
    known = (*(f"{prefix}." for prefix in PREFIXES.values()), "mel_stats")
    if unexpected := [name for name in base.weights if not name.startswith(known)]:
        raise UserError(f"{base.source} does not fit the model: it has the unexpected {some(unexpected)}.")
    if (size := TextTokenizer(base.tokenizer).size) > settings.gpt.text_tokens:
        raise UserError(
            f"the vocabulary beside {base.source} has {size} tokens, but gpt.text_embedding.weight has only "
            f"{settings.gpt.text_tokens} rows. Use the vocabulary that the model was trained with."
        )


def load_from_base(settings: Settings, tokenizer: TextTokenizer, name: str, module: nn.Module) -> None:
    assert settings.base is not None
    base = open_base(settings.base)
    weights = under(PREFIXES[name], base.weights)
    if name == "gpt":
        weights = with_adapter_names(module, grow_rows(weights, TextTokenizer(base.tokenizer), tokenizer))
    load_tensors(module, weights, f"'{PREFIXES[name]}' in {base.source}")
