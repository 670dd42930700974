"""Measure the host's overhead in a training step of XTTS's GPT: python benchmarks/host.py [dotted.key=value ...]

The model has XTTS-v2's layers and tensors, but is so narrow that its compute is negligible. It trains in bf16 through
the real trainer. The overhead of a micro-batch is the slope between steps of one and of nine micro-batches on one rank.

Device synchronisations are counted on two ranks. They are each read of a tensor's value, each tensor created on a
device from Python numbers, and each call of `synchronize`. DeepSpeed skips `synchronize` on a CPU, so this script tells
DeepSpeed that the CPU has streams.
"""

import json
import os
import statistics
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")

import numpy as np
import soundfile
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dstts import run
from dstts.run.launch import launch_ranks
from dstts.storage.run_folder import read_metrics
from dstts.trainer.perf.speed import Speedometer

NARROW = {
    "preset": "xtts-v2",
    "gpt": {"width": 16, "heads": 2, "perceiver_heads": 1, "perceiver_head_width": 8, "text_tokens": 64},
    "codec": {"codes": 16, "code_width": 8, "channels": [8, 8]},
    "vocoder": {"channels": 16},
    "training": {"reference_seconds": [0.1, 0.1]},
}
READS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero")
waits: Counter[str] = Counter()


def count_wait() -> None:
    frames = [frame for frame in traceback.extract_stack() if "/torch/" not in frame.filename]
    place = next(frame for frame in reversed(frames) if frame.filename != __file__)
    waits[f"{Path(place.filename).name}:{place.name}"] += 1


def counting_waits(
    function: Callable[..., Any], when: Callable[..., bool] = lambda *_, **__: True
) -> Callable[..., Any]:
    def counted(*args: Any, **kwargs: Any) -> Any:
        if when(*args, **kwargs):
            count_wait()
        return function(*args, **kwargs)

    return counted


class OperatorCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not function.is_view
        if function.overloadpacket.__name__ in READS:
            count_wait()
        return function(*args, **kwargs or {})


class Stream:
    """Stand in for a CUDA stream or event whose work is always finished."""

    synchronize = counting_waits(lambda self: None)

    def __init__(self, **options: Any) -> None:
        self.wait_stream = self.wait_event = self.record = self.query = lambda *_: True


def count_on_this_rank() -> None:
    import deepspeed

    accelerator = deepspeed.get_accelerator()
    stream = Stream()
    step = ExitStack()
    for name in ("is_synchronized_device", "resolves_data_dependency", "handles_memory_backpressure"):
        setattr(accelerator, name, lambda: False)
    accelerator.current_stream = accelerator.default_stream = lambda *_: stream
    accelerator.synchronize = counting_waits(lambda *_: None)
    type(accelerator).Stream = type(accelerator).Event = Stream
    torch.Tensor.record_stream = lambda *_: None
    torch.Tensor.tolist = counting_waits(torch.Tensor.tolist)
    torch.tensor = counting_waits(torch.tensor, lambda *_, **options: "device" in options)
    data_arrived = Speedometer.data_arrived
    figures = Speedometer.figures
    operators = OperatorCounter()

    def begin(meter: Speedometer) -> None:
        data_arrived(meter)
        waits.clear()
        operators.count = 0
        step.enter_context(operators)

    def end(*arguments: Any) -> dict[str, float]:
        line = figures(*arguments)
        step.close()
        return line | {"operators": operators.count} | {f"waits/{place}": count for place, count in waits.items()}

    Speedometer.data_arrived = begin
    Speedometer.figures = end
    run.main()


def train(folder: Path, ranks: int, clips: int, steps: int, module: str = "dstts.run") -> list[dict[str, Any]]:
    """Train with micro-batches of one clip, and return the metrics of every step but the first."""
    run_dir = Path(tempfile.mkdtemp(dir=folder)) / "run"
    tree = {
        "model": NARROW,
        "data": {"train": str(folder / "corpus")},
        "run_dir": str(run_dir),
        "precision": "bf16",
        "batch": {"clips": clips, "micro_seconds": 0.01},
        "phases": [{"name": "pretrain", "steps": steps, "freeze": ["vocoder", "aligner"]}],
    }
    (folder / "run.yaml").write_text(json.dumps(tree | {"trial": False, "report": False, "evaluate": {"speak": False}}))
    if status := launch_ranks(folder / "run.yaml", sys.argv[1:], ranks, module):
        sys.exit(status)
    return [line for line, _ in read_metrics(run_dir) if "step_seconds" in line][1:]


def main(folder: Path) -> None:
    (folder / "corpus").mkdir()
    for number in range(24):
        soundfile.write(folder / f"corpus/{number}.wav", np.random.default_rng(number).normal(0, 0.1, 7000), 22050)
    (folder / "corpus/metadata.csv").write_text("".join(f"{number}|one\n" for number in range(24)))

    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    for micro_batches in (1, 3):
        last = train(folder, 2, 2 * micro_batches, steps=3, module=Path(__file__).stem)[-1]
        places = {key.removeprefix("waits/"): count for key, count in last.items() if key.startswith("waits/")}
        print(f"{micro_batches} micro-batch(es): {last['operators']} operators, {sum(places.values())} waits: {places}")
    one, nine = (
        statistics.median(line["step_seconds"] * (1 - line["speed/data_wait"]) for line in train(folder, 1, clips, 16))
        for clips in (1, 9)
    )
    each = (nine - one) / 8
    print(f"{1000 * each:.1f} ms for a micro-batch, and {1000 * (one - each):.1f} ms for the rest of a step")


if __name__ == "__main__" and "RANK" in os.environ:
    count_on_this_rank()
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
