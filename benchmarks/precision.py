"""What 16 bits do to a Tacotron or WaveRNN, on the clips of DSTTS_TEST_DATA and one CPU thread.

    python benchmarks/precision.py FAMILY [dotted.key=value ...] [--steps N] [--curves bf16 fp16]

It trains the preset `small` in fp32, and then compares a batch's losses and gradients in each precision. `--curves`
repeats the training in those. As in an engine, weights and arguments are cast, and the optimizer has fp32 masters.
It does so also for a WaveRNN that the trainer would keep in fp32.
"""

import argparse
import copy
import json
import os
import tempfile
from functools import cache
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")

import torch
from torch import Tensor, nn

from dstts.api.plain_loop import computed
from dstts.api.spec import Loss
from dstts.api.testing import recipe_of
from dstts.storage.tensors import map_tensors
from dstts.trainer.engine.precision import DTYPES
from dstts.trainer.sampler import ClipStream, draw

LOSS_SCALE = 64  # for fp16


class Experiment:
    def __init__(self, path: Path, overrides: list[str]) -> None:
        self.config, recipe, corpus = recipe_of(path, *overrides)
        (self.phase,) = recipe.phases
        (self.settings,) = self.config.phase_list
        self.component = recipe.components[self.config.family]
        self.stream = ClipStream(corpus.seconds, 0)
        self.features = {name: cache(computed(each, {})) for name, each in self.phase.features.items()}

    def gradients(self, masters: nn.Module, precision: str, step: int) -> tuple[float, list[Tensor], dict[str, Tensor]]:
        """With the loss before them, and the statistics after."""
        network = copy.deepcopy(masters)
        size = self.config.batch
        for parameter in network.parameters():
            parameter.data = parameter.data.to(DTYPES[precision])

        def call(*arguments: Any) -> Any:
            cast = map_tensors(lambda x: x.to(DTYPES[precision]) if x.is_floating_point() else x, arguments, False)
            return map_tensors(Tensor.float, network(*cast))

        draws, shared = draw(self.stream.batch(step * (size.clips or 1), size), 0, step)
        plan = self.phase.plan(draws, shared, self.features)
        parts: Any = SimpleNamespace(**{self.config.family: call})
        terms = self.phase.updates[0].losses(parts, plan.load(draws))
        losses = {name: term.total / plan.counts[term.per] for name, term in terms.items() if isinstance(term, Loss)}
        loss = torch.stack([each * self.settings.losses[name].weight for name, each in losses.items()]).sum()
        scaled = torch.autograd.grad(loss * LOSS_SCALE, trained(network))
        return loss.item(), [each.float() / LOSS_SCALE for each in scaled], {k: v.total for k, v in terms.items()}

    def train(self, precision: str, steps: int) -> nn.Module:
        torch.manual_seed(0)
        masters = self.component.build()
        spec = self.component.optimizer
        family = self.config.family
        losses = []
        commit = self.phase.updates[0].commit
        assert spec and commit
        optimizer = spec.kind(trained(masters), **spec.options)
        for step in range(steps):
            loss, gradients, totals = self.gradients(masters, precision, step)
            for parameter, gradient in zip(trained(masters), gradients, strict=True):
                parameter.grad = gradient
            nn.utils.clip_grad_norm_(masters.parameters(), self.settings.clip_norm[family], error_if_nonfinite=True)
            optimizer.param_groups[0]["lr"] = self.settings.lr[family] * min(1, (step + 1) / 10, 2 - 2 * step / steps)
            optimizer.step()
            with torch.no_grad():
                commit({family: masters}, totals)
            losses.append(loss)
        if losses:
            fifths = (fmean(losses[n * steps // 5 : (n + 1) * steps // 5]) for n in range(5))
            print(f"trained in {precision}, mean loss of each fifth:", *(f"{each:.4f}" for each in fifths), flush=True)
        return masters


def trained(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("family", choices=["tacotron2", "tacotron", "wavernn"])
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=100, help="0, or at least 5")
    parser.add_argument("--curves", nargs="*", choices=["bf16", "fp16"], default=[])
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = {"train": str(Path(os.environ["DSTTS_TEST_DATA"], "ljspeech32")), "cache": f"{scratch}/cache"}
        tree = {"family": options.family, "model": {"preset": "small"}, "data": data, "run_dir": f"{scratch}/run"}
        (path := Path(scratch, "run.yaml")).write_text(
            json.dumps(tree | {"batch": {"clips": 4}, "phases": [{"name": "train"}]})
        )
        experiment = Experiment(path, options.overrides)
        masters = experiment.train("fp32", options.steps)
        exact_loss, exact, _ = experiment.gradients(masters, "fp32", options.steps)
        for precision in ("bf16", "fp16"):
            loss, gradients, _ = experiment.gradients(masters, precision, options.steps)
            errors = [ours - theirs for ours, theirs in zip(gradients, exact, strict=True)]
            error = nn.utils.get_total_norm(errors) / nn.utils.get_total_norm(exact)
            print(f"{precision}: loss {loss:.4f} against {exact_loss:.4f}, gradient off by {error:.2%}", flush=True)
        for precision in options.curves:
            experiment.train(precision, options.steps)


if __name__ == "__main__":
    main()
