"""Import the slow modules once in the fork server. Its ranks run on the CPU, even on a machine with GPUs."""

import gc
import os
from importlib import import_module

os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")

for name in (
    "dstts.run",
    "dstts.trainer.loop",
    "deepspeed.runtime.zero.muon.muon_optimizer",  # The first engine would import it, and torch's compiler with it.
    "deepspeed.module_inject.auto_ep_layer",
    "transformers.models.wavlm.modeling_wavlm",
):
    import_module(name)
registry = import_module("dstts.api.registry")
for name in registry.family_names():
    registry.family_named(name)
gc.freeze()
