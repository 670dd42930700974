"""Time dstts against transformers' Trainer on 2 ranks: python -m benchmarks.trainer DATASET

The model is a random Llama with Orpheus's 156,939 tokens. Trainer gets the same sequences in each step as dstts, half
of them on each rank, and pads only to that rank's longest sequence. Both use AdamW, clip the gradients and run in fp32.
The first step is a warm-up, and is not timed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from dstts.api.plain_loop import uncached_feature
from dstts.api.testing import recipe_of
from dstts.storage.run_folder import read_metrics
from dstts.trainer.perf.memory import peak_memory, tune_allocator
from dstts.trainer.sampler import ClipStream, draw
from tests.support import llm
from tests.support.ranks import free_port

SIZES = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "initializer_range": 0.02}
RANKS = 2
CLIPS = 4
STEPS = 5
RATE = 1e-4
BIN = Path(sys.executable).parent
CPU = torch.device("cpu")


def sequences_of(config_path):
    """Return the token sequences that dstts trains on, in training order."""
    config, recipe, corpus = recipe_of(config_path)
    (phase,) = recipe.phases
    codec = recipe.components["codec"].build()
    features = {"codes": uncached_feature(phase.features["codes"], {"codec": codec})}
    stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed)
    sequences = []
    for step in range(STEPS):
        draws, shared = draw(stream.batch(step * CLIPS, config.batch), config.seed, step + 1)
        plan = phase.plan(draws, shared, features)
        for batch in (plan.load([each]) for each in draws):
            sequences.append([batch.tokens[0, 0].item(), *batch.targets.tolist()])
    return sequences


def trainer_rank(folder, keeps_memory):
    import transformers

    seconds = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *arguments, **options):
            seconds.append(time.perf_counter())

    def pad(sequences):
        tokens = torch.nn.utils.rnn.pad_sequence(
            list(map(torch.tensor, sequences)), batch_first=True, padding_value=-100
        )
        return {"input_ids": tokens.where(tokens >= 0, 128263), "attention_mask": tokens >= 0, "labels": tokens}

    if keeps_memory:
        tune_allocator(CPU, frugal=False)
    arguments = transformers.TrainingArguments(
        folder / "trainer",
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        per_device_train_batch_size=CLIPS // RANKS,
        max_steps=STEPS,
        train_sampling_strategy="sequential",
        learning_rate=RATE,
        lr_scheduler_type="constant",
        adam_beta2=0.95,
        weight_decay=0.01,
        logging_steps=1,
        save_strategy="no",
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "base", use_cache=False)
    sequences = json.loads((folder / "sequences.json").read_text())
    trainer = transformers.Trainer(model, arguments, pad, sequences, callbacks=[Clock()])
    trainer.train()
    losses = [line["loss"] for line in trainer.state.log_history if "loss" in line]
    figures = seconds[-1] - seconds[0], peak_memory(CPU), losses[-1]
    (folder / f"trainer-{os.environ['RANK']}.json").write_text(json.dumps(figures))


def time_trainer(folder, *flags):
    """Run Trainer, and return the seconds of its timed steps, the peak memory of a rank, and the last loss."""
    launch = BIN / "torchrun", "--nproc_per_node", RANKS, "--master_addr", "127.0.0.1", "--master_port", free_port()
    command = *launch, "-m", "benchmarks.trainer", folder, "--as-rank", *flags
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    ranks = [json.loads((folder / f"trainer-{rank}.json").read_text()) for rank in range(RANKS)]
    return tuple(map(max, zip(*ranks, strict=True)))


def time_dstts(folder, *overrides):
    with tempfile.TemporaryDirectory() as run:
        command = BIN / "dstts", "train", "--config", folder / "run.yaml", "--ranks", RANKS, f"run_dir={run}/run"
        subprocess.run([*map(str, command), *overrides], check=True, stdout=sys.stderr)
        lines = [line for line, _ in read_metrics(Path(run, "run")) if "step_seconds" in line]
    peak = max(line["peak_memory_bytes"] for line in lines)
    return sum(line["step_seconds"] for line in lines[1:]), peak, lines[-1]["loss/tokens"]


def main(dataset, rounds):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        base = llm.write_orpheus(folder / "base", **SIZES)
        codec = llm.write_snac(folder / "snac")
        keys = {
            "batch": {"clips": CLIPS, "micro_seconds": 60},
            "optimizers": {"lm": {"eps": 1e-8}},
            "phases": [{"name": "train", "steps": STEPS, "lr": RATE, "schedule": "constant"}],
        }
        sequences = sequences_of(llm.write_config(folder, dataset, base, codec, **keys))
        (folder / "sequences.json").write_text(json.dumps(sequences))
        cases = {
            "Trainer": lambda: time_trainer(folder),
            "Trainer, keeping freed memory": lambda: time_trainer(folder, "--keep-memory"),
            "dstts, ZeRO-2": lambda: time_dstts(folder),
            "dstts, ZeRO-3": lambda: time_dstts(folder, "deepspeed=zero3"),
        }
        results = [[run() for run in cases.values()] for _ in range(rounds)]
    tokens = sum(map(len, sequences[CLIPS:]))
    print(f"{tokens} tokens in {STEPS - 1} steps\n{'':32} {'tokens/s':>9} {'peak GB':>8} {'last loss':>10}")
    for case, figures in zip(cases, zip(*results, strict=True), strict=True):
        seconds, peak, loss = map(statistics.median, zip(*figures, strict=True))
        print(f"{case:32} {tokens / seconds:9.0f} {peak / 2**30:8.2f} {loss:10.4f}")


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=lambda path: Path(path).absolute())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--keep-memory", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.as_rank:
        trainer_rank(given.dataset, given.keep_memory)
    else:
        main(given.dataset, given.rounds)
