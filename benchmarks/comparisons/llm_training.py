"""Compare the training speed of `llm` with that of transformers' Trainer, on 2 ranks in fp32.

The models are SmolLM2-135M with Mimi's codes, and a small random Llama whose output head, with Orpheus's vocabulary,
takes most of the compute. Both trainers get the same sequences in each step, and the first step is not timed.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.comparisons import Row, Setup
from dstts.api.plain_loop import uncached_feature
from dstts.api.testing import recipe_of
from dstts.families.llm.vocabulary import stored_metadata
from dstts.lm.sequences import SequenceBatch
from dstts.run.data import read_data
from dstts.storage.run_folder import read_metrics
from dstts.trainer.sampler import ClipStream, draw
from tests.support import llm
from tests.support.ranks import free_port

SMALL_SIZES = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "initializer_range": 0.02}
RANKS = 2
CLIPS = 4
STEPS = 3
RATE = 1e-4
BIN = Path(sys.executable).parent
IGNORED = -100

Example = dict[str, list[int]]


def compare(setup: Setup) -> list[Row]:
    small = setup.folder / "small-llama"
    if not (small / "snac").exists():
        llm.write_orpheus(small / "base", **SMALL_SIZES)
        llm.write_snac(small / "snac")
    smol = setup.folder / "smollm2"
    return [
        compare_model(setup, "SmolLM2-135M", smol, "HuggingFaceTB/SmolLM2-135M-Instruct", "kyutai/mimi"),
        compare_model(setup, "a 4-layer Llama with Orpheus's vocabulary", small, small / "base", small / "snac"),
    ]


def compare_model(setup: Setup, name: str, folder: Path, base: Path | str, codec: Path | str) -> Row:
    keys = {
        "data": {"cache": str(folder / "cache")},
        "batch": {"clips": CLIPS, "micro_seconds": 60},
        "optimizers": {"lm": {"eps": 1e-8}},
        "phases": [{"name": "train", "steps": STEPS, "lr": RATE, "schedule": "constant"}],
        "save": {"best": "none", "deepspeed": "never"},
    }
    config_path = llm.write_config(folder, setup.dataset, base, codec, **keys)
    steps, vocab_size = sequences_of(config_path)
    job = folder / "trainer.json"
    job.write_text(json.dumps({"base": str(base), "vocab_size": vocab_size, "lr": RATE, "steps": steps}))
    seconds = setup.alternate({"dstts": partial(time_dstts, config_path), "Trainer": partial(time_trainer, job)})
    tokens = sum(len(example["input_ids"]) for step in steps[1:] for example in step)
    task = f"Train {name} on {RANKS} ranks"
    return Row(task, "tokens/s", tokens / seconds["dstts"], "transformers' `Trainer`", tokens / seconds["Trainer"])


def sequences_of(config_path: Path) -> tuple[list[list[Example]], int]:
    """Return the token sequences that dstts trains on in each step, and the size of their vocabulary."""
    config, recipe, corpus = recipe_of(config_path)
    (phase,) = recipe.phases
    codec = recipe.components["codec"].build()
    features = {"codes": uncached_feature(phase.features["codes"], {"codec": codec})}
    stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed)
    steps = []
    for step in range(STEPS):
        draws, shared = draw(stream.batch(step * CLIPS, config.batch), config.seed, step + 1)
        plan = phase.plan(draws, shared, features)
        steps.append([as_example(plan.load([each])) for each in draws])
    return steps, stored_metadata(read_data(config, None)[0]).vocab_size


def as_example(batch: SequenceBatch) -> Example:
    """Turn a batch of one sequence into the inputs of a transformers model, which shifts the labels itself."""
    targets = batch.targets.tolist()
    tokens = [*batch.tokens[0].tolist(), targets[-1]]
    return {"input_ids": tokens, "labels": [IGNORED] * (len(tokens) - len(targets)) + targets}


def time_trainer(job: Path) -> float:
    launch = BIN / "torchrun", "--nproc_per_node", RANKS, "--master_addr", "127.0.0.1", "--master_port", free_port()
    command = *launch, "-m", "benchmarks.comparisons._trainer_rank", job
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    return float(job.with_name("seconds").read_text())


def time_dstts(config_path: Path) -> float:
    with tempfile.TemporaryDirectory(dir=config_path.parent) as folder:
        command = BIN / "dstts", "train", "--config", config_path, "--ranks", RANKS, f"run_dir={folder}/run"
        subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
        lines = [line for line, _ in read_metrics(Path(folder, "run")) if "step_seconds" in line]
    return sum(line["step_seconds"] for line in lines[1:])
