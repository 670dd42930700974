"""Run `dstts tune`, which builds a dataset from recordings, fine-tunes a model on it, and exports the voice.

The dataset's list of clips, metadata.csv, belongs to the user, so a later run must merge new clips with the user's
edits. `recordings` finds the input files, `matching` recognises those of earlier runs, `clips` cuts and transcribes
them, and `merging` and `journal` change the list. `state` holds what one run remembers for the next.
"""

import gc
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from dstts import files
from dstts.api import bases, registry
from dstts.config.data import is_hub_id
from dstts.config.relocation import TUNED, TUNED_DATASET
from dstts.config.schema import Config
from dstts.config.source import ConfigSource
from dstts.console import Console, format_table
from dstts.errors import UserError
from dstts.evaluation import records, report
from dstts.evaluation.summary import summary_table
from dstts.run.config import resolve_config
from dstts.run.launch import launch_ranks
from dstts.storage import checkpoint, export, run_folder, run_lock
from dstts.text.languages import language_code
from dstts.text.lexicon import Lexicon
from dstts.tools.export import export_run
from dstts.tools.segment.dataset import LIST
from dstts.tools.segment.pieces import speaker_name
from dstts.tools.tune import run_config
from dstts.tools.tune.dataset import Options, TunedDataset
from dstts.tools.tune.recordings import find_recordings
from dstts.tools.tune_rank import FINISHED
from dstts.trainer.cluster import placement, stopping

RUN_CONFIG = "run.yaml"
EXPORT = "export"
STOPPED = os.EX_TEMPFAIL  # This is the exit status after `dstts stop`, since there is no new export.


def tune(
    recordings: Sequence[Path],
    base: str,
    out: Path,
    options: Options,
    ranks: int | None,
    overrides: Sequence[str],
    adapt: Callable[[Path, Sequence[str]], Sequence[str]] = lambda path, overrides: overrides,
    lexicon: Path | None = None,
) -> int:
    """Prepare the dataset, train and export, and return the command's exit status.

    `adapt` is called once the config file is written, and may change the config overrides.
    """
    console = Console(visible=True)
    path = out / RUN_CONFIG
    base = bases.located(base)
    options = _validated(options)
    Lexicon.of(lexicon)  # This reports a mistake in the lexicon before the slow work starts.
    placement.training_gpus()  # This reports a GPU driver that is too old before the slow work starts.
    _check_paths(out, recordings, base)
    with files.writing(out):
        out.mkdir(parents=True, exist_ok=True)
    with run_lock.tuning(out):
        console.say("1/3 preparing the dataset")
        try:
            with _stoppable(out, console):
                dataset = prepare(recordings, Path(os.path.abspath(out)), options, console)  # noqa: PTH100
                if not path.exists():
                    run_config.write_run_config(path, base, dataset.state, dataset.clips, ranks)
                if lexicon:
                    run_config.set_lexicon(path, lexicon)
                run_config.lower_held_out(path, dataset.state, dataset.clips, console)
                run_config.extend(path, run_config.for_repeated_phases(path, overrides), console)
                overrides = adapt(path, run_config.for_repeated_phases(path, overrides))
        except stopping.Stopped as stopped:
            console.say(str(stopped))
            return STOPPED
        gc.collect()
        torch.cuda.empty_cache()  # Training needs the GPU memory that Whisper used.

        console.say(f"2/3 training, as {path} says")
        config = resolve_config(path, overrides)
        files.remove(config.run_dir / FINISHED)
        if status := launch_ranks(path, overrides, ranks, "dstts.tools.tune_rank"):
            return status
        if not (config.run_dir / FINISHED).exists():
            console.say("tune was stopped before the end, and has exported nothing. Run the same command to go on.")
            return STOPPED
        files.remove(config.run_dir / FINISHED)
        _conclude(config, out, console)
        return 0


def prepare(recordings: Sequence[Path], out: Path, options: Options, console: Console) -> TunedDataset:
    """Create or update the dataset in the folder `out` from the recordings. `out` must be an absolute path."""
    dataset = TunedDataset(out, options, console)
    scan = find_recordings(recordings, options.language, out / "cache", console.progress)
    if not scan.excerpts:
        problem = f" {scan.unusable[0].reason}" if scan.unusable else ""
        raise UserError(f"there is no usable recording in {', '.join(map(str, recordings[:3]))}.{problem}")
    dataset.update(scan)
    if len(dataset.clips) < 2:
        raise UserError("the recordings give fewer than two clips, and one is held out. Add some minutes of speech.")
    return dataset


@contextmanager
def _stoppable(out: Path, console: Console) -> Iterator[None]:
    """Hold the run's lock and watch for `dstts stop`, so that it can also interrupt the dataset's preparation."""

    def raise_if_stopped() -> None:
        if (out / run_lock.STOP_FILE).exists():
            raise stopping.Stopped(stopping.COMMAND, "The recordings that are transcribed are kept.")

    with run_lock.owning(out):
        console.on_progress = raise_if_stopped
        try:
            yield
            raise_if_stopped()
        finally:
            console.on_progress = lambda: None


def _validated(options: Options) -> Options:
    language = options.language and language_code(options.language)
    if options.language is not None and not language:
        raise UserError(f"--language takes a code such as en, not '{options.language}'.")
    speaker = speaker_name(options.speaker) if options.speaker is not None else None
    return replace(options, language=language, speaker=speaker)


def _check_paths(out: Path, recordings: Sequence[Path], base: str) -> None:
    """Check the recordings' paths, the output folder and the base model, before anything is written."""
    for path in recordings:
        if is_hub_id(path):
            continue
        with files.reading(path):
            path.stat()
        if path.resolve() == out.resolve() or path.resolve().is_relative_to(out.resolve() / TUNED_DATASET):
            raise UserError(f"{path} is where the voice and its dataset go. Give the recordings, and another --out.")
    if not (out / TUNED).exists():
        run_folder.require_no_foreign_files(out)
        if export.is_run(out) or any(
            (out / name).exists() for name in (RUN_CONFIG, TUNED_DATASET, EXPORT, export.CONFIG)
        ):
            raise UserError(
                f"{out} holds a model, a run or a dataset that `dstts tune` did not make. Choose another --out."
            )
    if (out / RUN_CONFIG).exists():
        earlier = ConfigSource(out / RUN_CONFIG).section("model").get("base")
        if earlier and bases.located(earlier) != base and (Path(earlier).exists() or not Path(earlier).is_absolute()):
            raise UserError(f"{out / RUN_CONFIG} has the base {earlier}. Give that, or choose another --out.")
    elif export.is_run(Path(base)):
        raise UserError(f"--base: {base} is a dstts run. Give its export.")
    else:
        registry.require_family(base)


def _step_to_export(run_dir: Path) -> checkpoint.Step:
    """Return "best" to export the best checkpoint, or None to export the newest.

    The newest is chosen if the training clips have changed since the best checkpoint was saved.
    """
    if checkpoint.best_or_newest(run_dir) is None:
        return None
    best, newest = (checkpoint.find_checkpoint(run_dir, step)[0].manifest for step in ("best", None))
    return "best" if (best.dataset, best.audio) == (newest.dataset, newest.audio) else None


def _conclude(config: Config, out: Path, console: Console) -> None:
    """Export the trained model, and print its scores before and after training."""
    console.say(f"3/3 exporting to {out / EXPORT}")
    chosen = _step_to_export(config.run_dir)
    # The checkpoint may have an older lexicon, since an entry for a word that no clip has needs no training.
    step = export_run(config.run_dir, out / EXPORT, chosen, lexicon=Lexicon.of(config.data.lexicon)).step
    console.say(f"It has the weights of step {step}, the {chosen or 'last'}.")
    evaluations = records.before_and_after(config.run_dir / records.FOLDER, step)
    if "after" in evaluations:
        console.say(format_table(summary_table(evaluations)))
    console.say(f"To improve it, correct {out / TUNED_DATASET / LIST} or add recordings, and run this again.")
    # The export of a voice-cloning model may have no voices, since their reference clips stay in the run.
    model = out / EXPORT if files.read_json(out / EXPORT / export.CONFIG).get("voices") else config.run_dir
    console.say(f"Try: dstts speak {shlex.quote(str(model))} --text 'Hello there.' --out hello.wav")
    if config.report:
        console.say(f"Scores, curves and samples: {config.run_dir / report.REPORT}")
