"""Run `dstts bench` on full-size models with random weights: python -m benchmarks.gpu DATASET [CASE ...]"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.billion import ARCHITECTURE, write_base
from dstts.config.schema import merge_settings
from dstts.families.kokoro.config import Settings
from dstts.nn.slm import RANDOM_BASE
from dstts.tools.bench import run_bench
from tests.support import kokoro, llm

SLM = {"slm": {"name": RANDOM_BASE}}
STYLETTS2 = "stage1", "stage2", "slm_adversarial"


def phases(*names):
    return [{"name": name, "steps": 1} for name in names]


def gpt(**keys):
    pretrain = {"name": "pretrain", "steps": 1, "freeze": ["vocoder", "aligner"]}
    return lambda folder: {"model": {"preset": "xtts-v2"}, "phases": [pretrain]} | keys


def language_model(architecture, **keys):
    def config(folder):
        write_base(folder / "base", llm.orpheus_tokenizer(), architecture)
        model = {"base": str(folder / "base"), "codec": str(llm.write_snac(folder / "snac"))}
        return merge_settings(
            {"family": "llm", "model": model, "batch": {"seconds": 240}, "phases": phases("train")}, keys
        )

    return config


def full_kokoro(folder):
    model = {"base": str(kokoro.write_base(folder / "base", settings=Settings())), **SLM}
    return {"family": "kokoro", "model": model, "batch": {"clips": 8}, "phases": phases("voice", "tune")}


def full_styletts2(folder):
    (folder / "ood.txt").write_text("The quick brown fox jumps over the lazy dog. " * 2 + "|0")
    model = {"preset": "libritts", "adversarial": {"texts": str(folder / "ood.txt")}, **SLM}
    return {"family": "styletts2", "model": model, "batch": {"clips": 8}, "phases": phases(*STYLETTS2)}


def recurrent(family):
    return lambda folder: {
        "family": family,
        "model": {"preset": "ljspeech"},
        "batch": {"clips": 32},
        "phases": phases("train"),
    }


CASES = {
    "xtts": gpt(batch={"seconds": 1000}),
    "xtts-compiled": gpt(batch={"seconds": 1000}, compile=True),
    "xtts-zero3": gpt(batch={"seconds": 1000}, deepspeed="zero3", activation_checkpointing=True),
    "kokoro": full_kokoro,
    "styletts2": full_styletts2,
    "tacotron2": recurrent("tacotron2"),
    "wavernn": recurrent("wavernn"),
    "llm-1b": language_model(ARCHITECTURE),
    "orpheus-lora": language_model(
        llm.ORPHEUS_3B, model={"lora": {"rank": 16}}, deepspeed="zero3", activation_checkpointing=True
    ),
}


def write_config(case, folder, dataset):
    common = {"data": {"train": str(dataset)}, "run_dir": str(folder / "run"), "batch": {"micro_seconds": "auto"}}
    (folder / "run.yaml").write_text(json.dumps(merge_settings(common, CASES[case](folder))))
    return folder / "run.yaml"


def main(dataset, cases, steps):
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as name:
            bench = run_bench(write_config(case, Path(name), dataset), [], None, steps)
            print(f"{case}: {bench.as_text()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=lambda path: Path(path).absolute())
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--steps", type=int, default=10)
    main(**vars(parser.parse_args()))
