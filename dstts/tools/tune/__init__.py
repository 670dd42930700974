"""`dstts tune`: from recordings to an exported voice, through the steps that `init`, `train` and `export` take."""

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dstts import files
from dstts.api.bases import located
from dstts.api.family import InitOptions, quoted
from dstts.api.registry import family_of
from dstts.config.data import Data
from dstts.config.relocation import Relocation
from dstts.config.schema import Config
from dstts.config.source import ConfigSource
from dstts.console import Console, format_table
from dstts.data.dataset import share_holding_out
from dstts.data.readers.locator import TUNED
from dstts.errors import UserError
from dstts.evaluation import records
from dstts.evaluation.report import REPORT
from dstts.evaluation.summary import summary_table
from dstts.run.config import resolve_config
from dstts.run.launch import launch_ranks
from dstts.storage.checkpoint import best_or_newest
from dstts.storage.export import CONFIG, is_run
from dstts.storage.run_folder import require_ours
from dstts.text.languages import language_code
from dstts.tools.export import export_run
from dstts.tools.init import write_first_config
from dstts.tools.segment.dataset import LIST
from dstts.tools.segment.pieces import speaker_name
from dstts.tools.tune.dataset import FOLDER, Options, TunedDataset
from dstts.tools.tune.recordings import find_recordings

RUN_CONFIG, EXPORT = "run.yaml", "export"
_HELD_OUT_CLIPS, _MOST_HELD_OUT = 16, 0.3


def tune(
    recordings: Sequence[Path],
    base: str,
    out: Path,
    options: Options,
    ranks: int | None,
    overrides: Sequence[str],
    adapt: Callable[[Path, Sequence[str]], Sequence[str]] = lambda path, overrides: overrides,
) -> int:
    """Returns the ranks' exit status. `adapt` may change the overrides once the config is written."""
    console, path, base, options = Console(visible=True), out / RUN_CONFIG, located(base), _checked(options)
    _require_place(out, recordings, base)
    with files.writing(out):
        out.mkdir(parents=True, exist_ok=True)
    with files.locked(out / ".tune.lock", f"another `dstts tune` is using {out}. Choose another --out."):
        console.say("1/3 preparing the dataset")
        dataset = _prepare(recordings, out.absolute(), options, console)
        if not path.exists():
            first = InitOptions(base, [dataset.folder], dataset.language, out.absolute(), held_out=_held_out(dataset))
            write_first_config(None, first, path)

        console.say(f"2/3 training, as {path} says")
        overrides = adapt(path, [*_in_its_folder(path), *overrides])
        status = launch_ranks(path, overrides, ranks)
        if not status:
            _conclude(resolve_config(path, overrides), out, console)
        return status


def _checked(options: Options) -> Options:
    language = options.language and language_code(options.language)
    if options.language is not None and not language:
        raise UserError(f"--language takes a code such as en, not '{options.language}'.")
    speaker = None if options.speaker is None else speaker_name(options.speaker)
    return replace(options, language=language, speaker=speaker)


def _require_place(out: Path, recordings: Sequence[Path], base: str) -> None:
    """And a base that fits it. Nothing is written until all this holds."""
    for path in recordings:
        with files.reading(path):
            path.stat()
        if path.resolve() == out.resolve() or path.resolve().is_relative_to(out.resolve() / FOLDER):
            raise UserError(f"{path} is where the voice and its dataset go. Give the recordings, and another --out.")
    if not (out / TUNED).exists():
        require_ours(out)
        taken = [name for name in (RUN_CONFIG, FOLDER, EXPORT, CONFIG) if (out / name).exists()]
        if taken or is_run(out):
            raise UserError(
                f"{out} holds a model, a run or a dataset that `dstts tune` did not make. Choose another --out."
            )
    if (out / RUN_CONFIG).exists():
        earlier = (ConfigSource(out / RUN_CONFIG).tree.get("model") or {}).get("base")
        if earlier and located(earlier) != base and (Path(earlier).exists() or not Path(earlier).is_absolute()):
            raise UserError(f"{out / RUN_CONFIG} has the base {earlier}. Give that, or choose another --out.")
    elif is_run(Path(base)):
        raise UserError(f"--base: {base} is a dstts run. Give its export.")
    elif family_of(base) is None:
        raise UserError(f"--base: {base} is neither a dstts export nor a model that dstts knows.")


def _prepare(recordings: Sequence[Path], out: Path, options: Options, console: Console) -> TunedDataset:
    dataset = TunedDataset(out, options, console)
    findings = find_recordings(recordings, options.language, out / "cache", console.progress)
    if not findings.recordings:
        problem = f" {findings.unusable[0][0]}" if findings.unusable else ""
        raise UserError(f"there is no usable recording in {', '.join(map(str, recordings[:3]))}.{problem}")
    dataset.update(findings)
    if len(dataset.clips) < 2:
        raise UserError("the recordings give fewer than two clips, and one is held out. Add some minutes of speech.")
    return dataset


def _held_out(dataset: TunedDataset) -> float:
    """A clip in eight, up to enough for the scores. The default share of a few minutes would be a single clip."""
    count = min(_HELD_OUT_CLIPS, math.ceil(len(dataset.clips) / 8))
    share = math.ceil(1000 * share_holding_out(count, dataset.clips)) / 1000
    return min(_MOST_HELD_OUT, max(share, Data.model_fields["held_out"].default))


def _in_its_folder(path: Path) -> Iterator[str]:
    """Overrides by which a folder that was moved or copied trains on its own dataset, and not on the original's."""
    tree, folder = ConfigSource(path).tree, path.parent.absolute()
    yield f"run_dir={quoted(str(folder))}"
    former, data = tree.get("run_dir"), tree.get("data")
    if isinstance(former, str) and isinstance(data, dict):  # Otherwise reading the config says what is wrong.
        moved = Relocation(Path(former) / FOLDER, folder / FOLDER).apply(data)
        yield from (f"data.{key}={quoted(moved[key])}" for key in data if moved[key] != data[key])


def _conclude(config: Config, out: Path, console: Console) -> None:
    console.say(f"3/3 exporting to {out / EXPORT}")
    step = export_run(config.run_dir, out / EXPORT, best_or_newest(config.run_dir)).step
    console.say(f"It has the weights of step {step}, the {'best' if best_or_newest(config.run_dir) else 'last'}.")
    evaluations = records.before_and_after(config.run_dir / records.FOLDER, step)
    if "after" in evaluations:
        console.say(format_table(summary_table(evaluations)))
    console.say(f"To improve it, correct {out / FOLDER / LIST}, add steps in {out / RUN_CONFIG}, and run this again.")
    console.say(f"Try: dstts speak {shlex.quote(str(out / EXPORT))} --text 'Hello there.' --out hello.wav")
    if config.report:
        console.say(f"Scores, curves and takes: {config.run_dir / REPORT}")
