"""Private names of DeepSpeed that building and saving in shards need. tests/train/test_shards.py tries them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def partitioner(config: dict[str, Any], dtype: torch.dtype) -> Callable[[nn.Parameter], None]:
    """Cuts one parameter down to this rank's share, as a ZeRO-3 engine would. Every rank makes each call.

    As a context, `zero.Init` would do so inside the constructors, and break weight norm and their first weights.
    """
    from deepspeed import zero
    from deepspeed.utils import groups

    within_node = groups._get_zero_param_intra_parallel_group()  # ZeRO++ allows one for all engines.
    init = zero.Init(nn.Module(), config_dict_or_path=config, dtype=dtype, zero_param_parallel_group=within_node)
    return lambda parameter: init._convert_to_zero_parameters([parameter])


def whole_shape(parameter: nn.Parameter) -> torch.Size:
    """Also of one that ZeRO-3 has partitioned."""
    return getattr(parameter, "ds_shape", parameter.shape)
