"""Print the GPU memory that `dstts plan` estimates for Orpheus 3B and Llasa 8B: python -m benchmarks.needs DATASET

The columns are the GB per GPU under ZeRO-3 on 1, 2 and 8 GPUs, and then the GB of one GPU and its host with offload.
"""

import json
import sys
import tempfile
from pathlib import Path

from dstts.tools.plan import Hardware, make_plan
from dstts.tools.plan.budget import GB
from tests.support import llm


def main(dataset):
    for name, architecture in {"Orpheus 3B": llm.ORPHEUS_3B, "Llasa 8B": llm.LLASA_8B}.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "config.json").write_text(json.dumps(architecture))
            config = {"family": "llm", "model": {"base": scratch}, "data": {"train": str(dataset)}}
            config |= {"run_dir": f"{scratch}/run", "activation_checkpointing": True}
            (folder / "run.yaml").write_text(json.dumps(config | {"batch": {"seconds": 240, "micro_seconds": 30}}))
            for kind, overrides in {"in full": [], "LoRA": ["model.lora.rank=16"]}.items():
                plans = [make_plan(folder / "run.yaml", overrides, Hardware(n, 80, 100, 12, True)) for n in (1, 2, 8)]
                memories = [plan.phases[0].memory for plan in plans]
                cells = [f"{memory['zero3'].device / GB:.0f}" for memory in memories]
                offloaded = memories[0]["zero3_offload"]
                print(name, kind, *cells, f"{offloaded.device / GB:.0f}, and {offloaded.host / GB:.0f}", sep=" | ")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
