"""The compute precision, and fp16's one loss scale."""

from dataclasses import dataclass

import torch

from dstts.train.cluster.ranks import Ranks, SharedError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
GROWTH_INTERVAL = 1000


def choose_precision(wanted: str, ranks: Ranks) -> str:
    # What asks for fp32 gets it on every card: cuDNN would round a convolution's inputs to 10 bits on newer ones.
    torch.backends.cudnn.allow_tf32 = False
    on_gpu = ranks.device.type == "cuda"
    if wanted == "bf16" and not on_gpu:  # oneDNN's bf16 convolutions are wrong for some shapes on CPUs with AMX.
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    all_have_bf16 = all(ranks.gather(not on_gpu or torch.cuda.is_bf16_supported(including_emulation=False)))
    if wanted == "auto":
        return ("bf16" if all_have_bf16 else "fp16") if on_gpu else "fp32"
    if wanted == "bf16" and not all_have_bf16:
        raise SharedError("precision: not every GPU of this run supports bf16. Use fp16, or auto.")
    return wanted


@dataclass
class LossScale:
    """One scale for all engines and data-parallel parts, since one loss passes through several of them."""

    active: bool
    scale: float
    steps_at_scale: int

    @property
    def factor(self) -> float:
        return self.scale if self.active else 1.0

    def after_success(self) -> None:
        if self.active:
            self.steps_at_scale += 1
            if self.steps_at_scale >= GROWTH_INTERVAL:
                self.scale, self.steps_at_scale = self.scale * 2, 0

    def back_off(self) -> bool:
        """Halve the scale. False if the scale cannot have caused the overflow."""
        if self.factor <= 1:
            return False
        self.scale, self.steps_at_scale = self.scale / 2, 0
        return True
