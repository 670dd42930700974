"""Time a full-size training step of Tacotron2 against Coqui's, or of WaveRNN against fatchord's, on one CPU thread.

    python benchmarks/recurrent.py tacotron2
    python benchmarks/recurrent.py wavernn --original PATH    # a checkout of fatchord/WaveRNN

Both implementations get the same batch and no dropout. Each computes its losses and gradients, clips the gradients and
steps its optimizer, without a trainer. The script needs DSTTS_TEST_DATA, and DSTTS_COQUI_PYTHON, which is the
interpreter that runs both original implementations. The documented figures were taken with these allocator settings:

    GLIBC_TUNABLES=glibc.malloc.hugetlb=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=100000000000
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="", TRAINER_TELEMETRY="0", WANDB_MODE="disabled")

import torch
from recurrent_originals import Step, measure

from dstts.api.plain_loop import uncached_feature
from dstts.api.spec import Loss, Recipe
from dstts.api.testing import recipe_of
from dstts.config.schema import Config
from dstts.trainer.sampler import draw


def write_config(folder: Path, family: str, reduction: int) -> Path:
    model: dict[str, Any] = {"preset": "ljspeech", "dropout": 0, "norm_clips": 0}
    phase: dict[str, Any] = {"name": "train", "steps": 1}
    if family == "tacotron2":
        model["text"] = {"phonemizer": "none"}
        phase["reduction"] = reduction
    data = {"train": str(Path(os.environ["DSTTS_TEST_DATA"], "ljspeech32")), "cache": str(folder / "cache")}
    tree = {"family": family, "model": model, "data": data, "run_dir": str(folder / "run"), "phases": [phase]}
    (folder / "run.yaml").write_text(json.dumps(tree))
    return folder / "run.yaml"


def dstts_step(config: Config, recipe: Recipe, clips: list[int]) -> tuple[Step, Any]:
    """Return a function that takes one dstts training step on the clips, and the batch that it uses."""
    (phase,) = recipe.phases
    (settings,) = config.phase_list
    component = recipe.components[config.family]
    draws, shared = draw(clips, config.seed, 1)
    plan = phase.plan(draws, shared, {name: uncached_feature(each, {}) for name, each in phase.features.items()})
    batch = plan.load(draws)
    (update,) = phase.updates
    network = component.build()
    assert component.optimizer and update.commit
    optimizer = component.optimizer.kind(network.parameters(), **component.optimizer.options)
    commit = update.commit
    optimizer.param_groups[0]["lr"] = settings.lr[config.family]
    parts: Any = SimpleNamespace(**{config.family: network})

    def step() -> None:
        terms = update.losses(parts, batch)
        losses = {name: term.total / plan.counts[term.per] for name, term in terms.items() if isinstance(term, Loss)}
        optimizer.zero_grad()
        torch.stack([loss * settings.losses[name].weight for name, loss in losses.items()]).sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), settings.clip_norm[config.family])
        optimizer.step()
        with torch.no_grad():
            commit(vars(parts), {name: term.total for name, term in terms.items()})

    return step, batch


def as_tensors(family: str, batch: Any) -> dict[str, Any]:
    if family == "wavernn":
        return {"mels": batch.mels, "labels": batch.labels}
    lengths = {"text_lengths": batch.text.real.sum(1), "mel_lengths": batch.recorded.sum(1)}
    return {"tokens": batch.tokens, "mels": batch.mels, "reduction": batch.reduction, **lengths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("family", choices=["tacotron2", "wavernn"])
    parser.add_argument("--original", type=Path, help="A checkout of fatchord/WaveRNN.")
    parser.add_argument("--clips", type=int, default=8, help="The batch size.")
    parser.add_argument("--reduction", type=int, default=6, help="Tacotron2's mel frames per decoder step.")
    parser.add_argument("--runs", type=int, default=3, help="The number of timed steps, after one warm-up step.")
    parser.add_argument("--profile", action="store_true", help="List the most expensive operators of the warm-up step.")
    options = parser.parse_args()
    if options.family == "wavernn" and not (options.original and options.original.is_dir()):
        parser.error("wavernn needs --original, the folder of a checkout of fatchord/WaveRNN")

    with tempfile.TemporaryDirectory() as scratch:
        config, recipe, corpus = recipe_of(write_config(Path(scratch), options.family, options.reduction))
        step, batch = dstts_step(config, recipe, [clip % len(corpus.seconds) for clip in range(options.clips)])
        torch.save(as_tensors(options.family, batch), file := Path(scratch, "batch.pt"))
        script = Path(__file__).with_name("recurrent_originals.py")
        command = [os.environ["DSTTS_COQUI_PYTHON"], script, options.family, file, options.original or ""]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as original:

            def time_original(profile: bool) -> float:
                assert original.stdin and original.stdout
                print(json.dumps(profile), file=original.stdin, flush=True)
                if not (answer := original.stdout.readline()):
                    raise SystemExit("The original failed: see above.")
                return float(answer)

            profiled = [options.profile, *[False] * options.runs]
            _, *runs = [(time_original(profile), measure(step, "dstts", profile)) for profile in profiled]
    for name, seconds in zip(("original", "dstts"), sides := list(zip(*runs, strict=True)), strict=True):
        print(f"{name}: {median(seconds):.2f} s of CPU time a step ({min(seconds):.2f} to {max(seconds):.2f})")
    print(f"{options.family}, {options.clips} clips: {median(sides[0]) / median(sides[1]):.2f}x the original's speed")


if __name__ == "__main__":
    main()
