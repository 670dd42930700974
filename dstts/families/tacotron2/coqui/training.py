"""From the training keys of Coqui's config to ours. Its steps and batches are those of one GPU."""

import math
from itertools import pairwise
from typing import Any

from dstts.families.tacotron2.coqui_config import CoquiConfig, OptimizerKeys
from dstts.families.tacotron2.defaults import OF_THE_COARSE_DECODER, WEIGHTS

_USUAL_BATCH = 32


def phases_of(config: CoquiConfig, clips: int, trained_reduction: int | None) -> list[dict[str, Any]]:
    """Trained weights go on with the reduction factor that they have reached."""
    stages = sorted(config.gradual_training or [(0, config.r, config.batch_size or _USUAL_BATCH)])
    if trained_reduction:
        batch = next(
            (size for _, r, size in reversed(stages) if r == trained_reduction), config.batch_size or stages[-1][2]
        )
        stages = [(0, trained_reduction, batch)]
    spans = [end - start for start, end in pairwise([0, *(start for start, _, _ in stages[1:])])]
    undrawn = config.epochs * clips - sum(steps * batch for steps, (_, _, batch) in zip(spans, stages, strict=False))
    # A small dataset may be through its epochs before the last stage. That is then as long as the longest other.
    spans.append(math.ceil(undrawn / stages[-1][2]) if undrawn > 0 else max(spans))
    return [
        {"name": "train", "reduction": reduction, "steps": steps, "batch": {"clips": batch}} | _rates(config)
        for steps, (_, reduction, batch) in zip(spans, stages, strict=True)
        if steps
    ]


def _warmup(config: CoquiConfig) -> int:
    return math.ceil(config.lr_scheduler_params.warmup_steps) if config.lr_scheduler_params else 0


def _rates(config: CoquiConfig) -> dict[str, Any]:
    noam = config.lr_scheduler == "NoamLR"
    schedule = {"kind": "noam", "warmup": _warmup(config)} if noam else {"kind": "constant", "warmup": 0}
    weights = {
        **{"decoder": config.decoder_loss_alpha, "decoder_change": config.decoder_diff_spec_alpha},
        **{"postnet": config.postnet_loss_alpha, "postnet_change": config.postnet_diff_spec_alpha},
        # Coqui reads decoder_ssim_alpha only as a switch.
        "decoder_ssim": config.postnet_ssim_alpha if config.decoder_ssim_alpha > 0 else 0,
        **{"postnet_ssim": config.postnet_ssim_alpha, "guidance": config.ga_alpha},
        **dict.fromkeys(OF_THE_COARSE_DECODER if config.double_decoder_consistency else (), config.decoder_loss_alpha),
    }
    changed = {name: weight for name, weight in weights.items() if weight != (WEIGHTS | OF_THE_COARSE_DECODER)[name]}
    rates = {"lr": config.lr, "schedule": schedule, "clip_norm": config.grad_clip or 0}
    return rates | {"losses": changed} if changed else rates


def run_keys(config: CoquiConfig) -> dict[str, Any]:
    optimizer = (config.optimizer_params or OptimizerKeys()).model_dump(mode="json")
    return {
        "seed": config.training_seed,
        "optimizers": {"tacotron2": optimizer},
        "save": {"every": config.save_step, "keep": config.save_n_checkpoints},
    }


def sentences_of(config: CoquiConfig) -> list[str]:
    texts = (each if isinstance(each, str) else next(iter(each), None) for each in config.test_sentences)
    return [text for text in texts if text and text.strip()]


def remarks(config: CoquiConfig, steps: int) -> list[str]:
    """What is not honoured, or will not work well in so many steps."""
    noam = config.lr_scheduler == "NoamLR"
    by_epoch = noam and config.scheduler_after_epoch
    notes = {
        f"optimizer is {config.optimizer}, and dstts uses RAdam.": config.optimizer.lower() != "radam",
        f"lr_scheduler is {config.lr_scheduler}, and the rate here is constant.": config.lr_scheduler and not noam,
        "Coqui counts this warm-up in epochs (scheduler_after_epoch), and dstts in steps.": by_epoch,
        "The run ends before its warm-up does: raise `steps`, or lower `warmup`.": noam and steps < _warmup(config),
        "loss_masking is off, and dstts never counts padding.": not config.loss_masking,
        "mixed_precision is on, and dstts trains Tacotron2 in fp32.": config.mixed_precision,
    }
    return [note for note, applies in notes.items() if applies]
