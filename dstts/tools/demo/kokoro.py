"""From Kokoro's published weights and a few minutes of speech to a before, an after and the report."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from dstts import files
from dstts.api.bases import located
from dstts.api.family import InitOptions, quoted
from dstts.config.schema import Config
from dstts.config.source import ConfigSource
from dstts.console import format_table
from dstts.errors import UserError
from dstts.evaluation import records
from dstts.evaluation.report import REPORT
from dstts.evaluation.scores import TITLES, format_score
from dstts.synthesis import load
from dstts.tools.demo import piper
from dstts.tools.demo.training import say, train
from dstts.tools.export import export_run
from dstts.tools.init import write_first_config

BASE = "onnx-community/Kokoro-82M-v1.0-ONNX"
SENTENCE = "This is how I sound. Nobody has ever recorded me saying these particular words."
HELD_OUT = 6  # of the demo's own sentences

_SHOWN = ("similarity", "wer", "naturalness")
_SETTINGS = (
    "evaluate.recogniser=openai/whisper-base",
    f"evaluate.clips={HELD_OUT}",
    "save.keep=2",
    "trial=false",
    "batch.micro_seconds=30",
)


def run_demo(
    data: Path | None,
    base: str | None,
    language: str,
    out: Path,
    seed: int,
    ranks: int | None,
    overrides: Sequence[str],
) -> int:
    started = time.monotonic()
    path, base = out / "run.yaml", located(base or BASE)
    if data:
        say(f"1/4 reading the recordings in {data}")
        settings = ["data.held_out=0.1"]
    else:
        say(f"1/4 making recordings. Without --data they are synthetic: Piper's voice {piper.VOICE} reads them")
        texts = files.read_lines(Path(__file__).with_name("sentences.txt"))
        for name, own in {"recordings": texts[:-HELD_OUT], "held-out": texts[-HELD_OUT:]}.items():
            if not (out / name).exists():
                piper.write_recordings(out / name, own, seed)
        data, settings = out / "recordings", [f"data.eval={quoted(str(out / 'held-out'))}"]
    if not path.exists():
        write_first_config("kokoro", InitOptions(base, [data.absolute()], language, out.absolute()), path)
    tree = ConfigSource(path).tree
    if (tree.get("model", {}).get("base"), tree.get("data", {}).get("train")) != (base, str(data.absolute())):
        raise UserError(f"{out} holds a demo with other recordings or another base. Choose another --out.")

    say(f"2/4 training, as {path} says")
    status, config = train(path, [*_SETTINGS, *settings, f"seed={seed}", *overrides], ranks)
    if status:
        return status

    say(f"3/4 exporting to {out / 'export'}")
    step = export_run(config.run_dir, out / "export").step
    say(f"4/4 speaking into {out / 'before.wav'} and {out / 'after.wav'}")
    for name, model in {"before": base, "after": str(out / "export")}.items():
        load(model).speak(SENTENCE, language="en").save(out / f"{name}.wav", overwrite=True)
    _show_scores(config, step)
    if config.report:
        say(f"Listen to them all, beside the recordings: {config.run_dir / REPORT}")
    command = f"dstts speak {shlex.quote(str(out / 'export'))} --text 'Hello there.' --out hello.wav"
    say(f"done in {time.monotonic() - started:.0f} s. Try: {command}")
    return 0


def _show_scores(config: Config, step: int) -> None:
    folder, names = config.run_dir / records.FOLDER, {"before": records.BASE, "after": f"step-{step}"}
    rows = [["on held-out sentences", *(TITLES[name] for name in _SHOWN)]]
    for title, name in (names | {"recordings": records.RECORDINGS}).items():
        evaluation = records.read_record(records.Evaluation, folder / name)
        if evaluation:
            scores = evaluation.by["kind"].get("held-out", {})
            rows.append([title, *(format_score(name, scores.get(name)) for name in _SHOWN)])
    if len(rows) > 1:
        say(format_table(rows))
