"""Low-rank adapters on the GPT's trunk, through peft."""

from collections.abc import Mapping

from torch import Tensor, nn

from dstts.families.xtts.config import Settings
from dstts.families.xtts.networks.gpt import Gpt, Projection

_WRAPPED = ".base_layer."


def adapted_gpt(settings: Settings, trains_vocabulary: bool = False) -> Gpt:
    """Only the adapters train, and the text tables if they have new rows."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    assert settings.lora is not None
    gpt = Gpt(settings)
    projections = {name: module for name, module in gpt.named_modules() if isinstance(module, Projection)}
    for name, projection in projections.items():
        # The same layer under the class that peft knows.
        twin = Conv1D(1, 1)
        twin.nx, twin.nf = projection.weight.shape
        twin.weight, twin.bias = projection.weight, projection.bias
        gpt.set_submodule(name, twin)
    rank, alpha = settings.lora.rank, settings.lora.alpha or 2 * settings.lora.rank
    inject_adapter_in_model(
        LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(projections), fan_in_fan_out=True), gpt
    )
    for table in (gpt.text_embedding, gpt.text_head):
        table.requires_grad_(trains_vocabulary)
    return gpt


def with_adapter_names(gpt: nn.Module, plain: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A plain GPT's tensors as this one names them, with its own fresh adapters if it has any."""
    return {
        name: own if ".lora_" in name else plain[name.replace(_WRAPPED, ".")] for name, own in gpt.named_parameters()
    }


def merged(gpt: nn.Module) -> dict[str, Tensor]:
    """The tensors of a plain GPT that computes the same."""
    from peft.tuners.lora import LoraLayer

    for module in gpt.modules():
        if isinstance(module, LoraLayer):
            module.merge()
    return {name.replace(_WRAPPED, "."): tensor for name, tensor in gpt.named_parameters() if ".lora_" not in name}
