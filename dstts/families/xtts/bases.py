"""Load an XTTS base model from Coqui's folder or checkpoint, from a dstts export, or from the Hub."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn

from dstts.api import Bases, Model, Published, UserError, lm, merge_settings
from dstts.api.nn import build_on_meta, check_tensors, submodule_tensors
from dstts.api.text import short_list
from dstts.families.xtts import convert
from dstts.families.xtts.config import ARCHITECTURE, PRESETS, Settings
from dstts.families.xtts.networks import BUILDERS, PREFIXES
from dstts.families.xtts.text import TOKENIZER, TextTokenizer, grow_embeddings


class XttsBases(Bases[Settings]):
    """Open XTTS base models, and check that their tensors and vocabulary fit their settings."""

    def open(self, base: str) -> Model:
        model = super().open(base)
        settings = self.settings_of(model)
        for name, prefix in PREFIXES.items():
            module = build_on_meta(partial(BUILDERS[name], settings))
            check_tensors(module, submodule_tensors(prefix, model.weights), str(model.source), prefix)
        if "mel_stats" not in model.weights or model.weights["mel_stats"].shape != (settings.mel.bands,):
            raise UserError(f"{model.source} needs the tensor mel_stats, with {settings.mel.bands} values.")
        known = (*(f"{prefix}." for prefix in PREFIXES.values()), "mel_stats")
        if unexpected := [name for name in model.weights if not name.startswith(known)]:
            raise UserError(f"{model.source} does not fit the model: it has the unexpected {short_list(unexpected)}.")
        size = TextTokenizer(model.file(TOKENIZER)).size
        if size > settings.gpt.text_tokens:
            raise UserError(
                f"the vocabulary beside {model.source} has {size} tokens, but gpt.text_embedding.weight has only "
                f"{settings.gpt.text_tokens} rows. Use the vocabulary that the model was trained with."
            )
        return model

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> Settings:
        if resumed:  # The checkpoint's codec was trained on clips at this level.
            given = merge_settings({"training": {"lowest_peak": resumed["training"].get("lowest_peak", 0)}}, given)
        return super().settings(given, resumed)


BASES = XttsBases(
    "xtts", Settings, PRESETS, ARCHITECTURE, Published(convert.read_coqui, convert.FILES, convert.recognises)
)


def base_weights(location: str, tokenizer: TextTokenizer, name: str, module: nn.Module) -> dict[str, Tensor]:
    """Return a base model's weights for one of XTTS's networks, with embeddings added for the run's new tokens."""
    base = BASES.read(location)
    weights = submodule_tensors(PREFIXES[name], base.weights)
    if name == "gpt":
        weights = grow_embeddings(weights, TextTokenizer(base.file(TOKENIZER)), tokenizer)
    return weights | {inner: initial for inner, initial in module.named_parameters() if lm.is_lora(inner)}
