"""Find and validate a DeepSpeed JSON config, and add the settings that follow from the run's own config."""

import copy
from pathlib import Path
from typing import Any

from dstts.errors import ConfigError, suggest
from dstts.files import read_json

_PACKAGE = Path(__file__).parents[2]
# A wheel has the folder inside the package; a checkout has it alongside.
SHIPPED = next(folder for folder in (_PACKAGE / "ds_configs", _PACKAGE.parent / "ds_configs") if folder.is_dir())

CPU_BUCKET = 4_000_000  # A gradient bucket on a CPU holds at most this many elements.

# These keys would make the result depend on DeepSpeed's config.
# The value "auto" is accepted, because files written for transformers use it.
_SET_BY_THE_RUN = {
    "train_batch_size": "batch",
    "train_micro_batch_size_per_gpu": "batch.micro_seconds",
    "gradient_accumulation_steps": "batch",
    "managed_gradient_accumulation": "batch",
    "gradient_clipping": "a phase's clip_norm",
    "optimizer": "optimizers",
    "scheduler": "a phase's schedule",
    "fp16": "precision",
    "bf16": "precision",
    "bfloat16": "precision",
    "torch_autocast": "precision",
    "data_types": "precision",
    "communication_data_type": "precision",
}


def locate(name: str) -> str:
    """Resolve the `deepspeed` setting to the name of a built-in config or the absolute path of the user's file."""
    shipped = sorted(path.stem for path in SHIPPED.glob("*.json"))
    if (path := Path(name).expanduser()).is_file() and name not in shipped:
        return str(path.absolute())
    if name.removesuffix(".json") in shipped:
        return name.removesuffix(".json")
    raise ConfigError(("deepspeed",), f"'{name}' is neither a file nor a shipped config. {suggest(name, shipped)}")


def read(name: str) -> dict[str, Any]:
    """Read a DeepSpeed config, and refuse any key that would override the run's config or change its result."""
    path = Path(name) if Path(name).is_absolute() else SHIPPED / f"{name}.json"
    content = _without_auto(read_json(path))
    for key, remedy in _SET_BY_THE_RUN.items():
        if key in content:
            raise ConfigError(("deepspeed",), f"{path} sets '{key}'. Remove it there, and use {remedy} instead.")
    zero = content.get("zero_optimization")
    if not isinstance(zero, dict) or zero.get("stage") not in (1, 2, 3):
        raise ConfigError(("deepspeed",), f"{path} must set zero_optimization.stage to 1, 2 or 3.")
    if zero.get("compute_grad_norm") is False:
        raise ConfigError(("deepspeed",), f"{path} turns off compute_grad_norm, which every step needs. Remove that.")
    return content


def _without_auto(section: dict[str, Any]) -> dict[str, Any]:
    """Remove every "auto" value, every section that becomes empty, and every section whose `enabled` is "auto"."""
    cleaned = {key: _without_auto(value) if isinstance(value, dict) else value for key, value in section.items()}
    if cleaned.get("enabled") == "auto":
        return {}
    return {key: value for key, value in cleaned.items() if value not in ("auto", {})}


def uses_custom_reduction(config: dict[str, Any]) -> bool:
    """Return whether dstts, rather than DeepSpeed, reduces the gradients, as under ZeRO-2 without offload."""
    zero = config["zero_optimization"]
    offloads = zero.get("cpu_offload") or zero.get("offload_optimizer", {}).get("device", "none") != "none"
    return zero["stage"] == 2 and not offloads


def for_engine(user: dict[str, Any], precision: str, parameters: int, on_gpu: bool) -> dict[str, Any]:
    """Complete the user's DeepSpeed config for one engine that trains the given number of parameters."""
    config: dict[str, Any] = copy.deepcopy(user) | {
        # The trainer normalises the losses and controls gradient accumulation, so DeepSpeed must not.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": 0.0,
        "bf16": {"enabled": precision == "bf16"},
        "fp16": {"enabled": precision == "fp16", "loss_scale": 1.0},
        # ZeRO-3 would convert some of transformers' weights back to fp32 after they have been rounded.
        "data_types": {"grad_accum_dtype": "fp32", "keep_in_fp32_modules": []},
        "communication_data_type": "fp32",
        # Torch's optimizers, unlike DeepSpeed's own, need no compiler.
        "zero_force_ds_cpu_optimizer": False,
        "zero_allow_untested_optimizer": True,
        "timers": {"throughput": {"enabled": False}},  # This timer synchronises the device in every pass.
    }
    zero = config["zero_optimization"]
    # A bucket is allocated whole in every backward pass, however small the model.
    if isinstance(bucket := zero.get("reduce_bucket_size", 5e8), int | float):
        zero["reduce_bucket_size"] = int(min(bucket, 2 * parameters))
    if uses_custom_reduction(config):  # DeepSpeed then needs no buckets and no stream of its own.
        zero |= {"overlap_comm": False, "contiguous_gradients": False}
    if not on_gpu:
        if isinstance(bucket, int | float):  # A CPU's latency is low, and its cache is small.
            zero["reduce_bucket_size"] = min(zero["reduce_bucket_size"], CPU_BUCKET)
        if zero["stage"] == 3:  # Several weights in one collective would each be copied once more.
            zero.setdefault("stage3_allgather_sequential", True)
        for offload in ("offload_optimizer", "offload_param"):
            if offload in zero:
                zero[offload]["pin_memory"] = False
    return config
