"""What each phase does to the demo's voice, at equal steps: python benchmarks/ablation.py FOLDER [--seeds 0 1 2]

Each seed has a corpus, a codec and 1,500 steps of pretrain. Every arm goes on for 250 + 50 steps, on the same clips
and at the same rates. It resumes where it was stopped, and prints a table of all the seeds that FOLDER has finished.
"""

import argparse
import json
import random
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from digit_ctc import DigitCtc

import dstts
from dstts.data.listing import read_dataset
from dstts.demo import CONFIGS
from dstts.demo.corpus import digit_strings, write_corpus
from dstts.demo.espeak import Espeak
from dstts.evaluation.scores import count_errors, error_rates
from dstts.export import export_run
from dstts.run import launch_ranks
from dstts.speech.whisper import SAMPLE_RATE, Whisper
from dstts.speech.words import DIGITS
from dstts.train.run_folder import read_metrics

STRINGS = {"short": 50, "long": 25}  # of 3 to 5 digits, and of 6 or 7
LONGEST_TAKE = 8 * SAMPLE_RATE
TRUNK = [{"name": "codec", "steps": 700}, {"name": "pretrain", "steps": 1500}]
PRETRAIN = {"name": "pretrain"}
JOINT = {"name": "joint", "losses": {"slm_features": 0, "guidance": 0}}
GUIDED = {"name": "joint", "losses": {"slm_features": 0, "guidance": {"weight": 1}}}
SLM = {"name": "slm_adversarial", "losses": {"guidance": 0}}
ARMS = {"pretrain only": (PRETRAIN,) * 2, "joint": (JOINT,) * 2, "guidance": (GUIDED,) * 2, "SLM": (JOINT, SLM)}


def phases_of(first: dict[str, Any], second: dict[str, Any]) -> list[dict[str, Any]]:
    rates = {"lr": {"gpt": 1e-3, "vocoder": 5e-4, "speaker_encoder": 5e-4, "aligner": 5e-4}}
    if second == first and "losses" in second:  # It has eased in already.
        warm = {name: {"warmup": 0} for name in ("adversarial", "features")}
        warm["guidance"] = {"weight": float(second is GUIDED), "warmup": 0}
        second = second | {"losses": second["losses"] | warm}
    return [
        *TRUNK,
        first | rates | {"steps": 250, "schedule": {"kind": "constant", "warmup": 20}},
        second | rates | {"steps": 50, "schedule": {"kind": "linear", "warmup": 0, "hold": 0}},
    ]


def train(folder: Path, seed: int, run: str, phases: Sequence[dict[str, Any]], fork_of: str | None = None) -> Path:
    if fork_of and not (folder / run).exists():
        shutil.copytree(folder / fork_of, folder / run)
    places = [f"run_dir={folder / run}", f"data.train={folder / 'corpus'}", f"data.cache={folder / 'cache'}"]
    quiet = ["evaluate.speak=false", "report=false", "trial=false", "save.keep=2", "save.deepspeed=never"]
    if status := launch_ranks(CONFIGS["xtts"], [*places, *quiet, f"seed={seed}", f"phases={json.dumps(phases)}"], 1):
        raise SystemExit(status)
    return folder / run


def write_corpora(folder: Path, seed: int) -> None:
    training, short = digit_strings(seed, 2000, STRINGS["short"])
    dice = random.Random(f"long {seed}")
    long = [" ".join(dice.choices(DIGITS, k=dice.randint(6, 7))) for _ in range(STRINGS["long"])]
    for name, texts in {"corpus": training, "short": short, "long": long}.items():
        if not (folder / name).exists():
            write_corpus(folder / name, texts, Espeak(words_per_minute=150, word_gap=8))


def judge(folder: Path, run: Path | None) -> dict[str, float]:
    """Without a run, the recordings."""
    whisper, ctc, scores = Whisper("openai/whisper-tiny", "", torch.device("cpu"), digits_only=True), DigitCtc(), {}
    if run:
        export_run(run, run / "export")
        voice, held_out = dstts.load(run / "export"), [line for line in read_metrics(run) if "eval/mel" in line][-1]
        scores = {name: held_out[f"eval/{name}"] for name in ("codes", "mel")}
    for length in STRINGS:
        clips = read_dataset(folder / length, "en").clips
        sounds = [
            torch.from_numpy(voice.speak(clip.text, voice=clip.speaker).audio[:LONGEST_TAKE])
            if run
            else clip.audio.read(SAMPLE_RATE)
            for clip in clips
        ]
        heard = {
            "whisper": [each.text for each in whisper.transcribe(sounds, "en")],
            "wav2vec2": map(ctc.transcribe, sounds),
        }
        for name, texts in heard.items():
            errors = [count_errors(clip.text, text, "en", True) for clip, text in zip(clips, texts, strict=True)]
            scores[f"{length}, {name}"] = 100 * error_rates([each for each in errors if each])["wer"]
    return scores


def run_seed(folder: Path, seed: int) -> None:
    write_corpora(folder, seed)
    path = folder / "scores.json"
    scores = json.loads(path.read_text()) if path.exists() else {}
    if not scores:
        train(folder, seed, "trunk", TRUNK)
    for arm in [name for name in (*ARMS, "recordings") if name not in scores]:
        run = None
        if arm in ARMS:
            phases, parent = phases_of(*ARMS[arm]), "trunk"
            if ARMS[arm][0] is JOINT:
                train(folder, seed, parent := "first-joint", phases[:-1], "trunk")
            run = train(folder, seed, arm.replace(" ", "-"), phases, parent)
        scores[arm] = judge(folder, run)
        path.write_text(json.dumps(scores))
        print(f"seed {seed}, {arm}: {scores[arm]}", flush=True)


def print_table(folder: Path) -> None:
    seeds = [
        each for path in folder.glob("seed-*/scores.json") if "recordings" in (each := json.loads(path.read_text()))
    ]
    columns = list(seeds[0]["joint"])
    print(f"The mean of {len(seeds)} seed(s), with the lowest and highest.\n| Arm | {' | '.join(columns)} |")
    for arm in seeds[0]:
        cells = []
        for column in columns:
            values, digits = [seed[arm][column] for seed in seeds if column in seed[arm]], 1 if "," in column else 3
            cells.append(
                f"{fmean(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})" if values else ""
            )
        print(f"| {arm} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "the model did not stop")
    for number in options.seeds:
        run_seed(options.folder.absolute() / f"seed-{number}", number)
    print_table(options.folder)
