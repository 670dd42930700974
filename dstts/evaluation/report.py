"""`dstts report`: a run on one HTML page that needs no other file, no network and no script."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dstts import files
from dstts.config.evaluation import RATINGS, SCORES
from dstts.errors import UserError
from dstts.evaluation import records
from dstts.evaluation.curves import CURVE, DOTS, LEVELS, History, band_colours, chart, read_history
from dstts.evaluation.records import BASE, RECORDINGS, Evaluation, Prompt, Ranking, read_record
from dstts.evaluation.scores import TITLES, format_score
from dstts.storage.checkpoint import newest_checkpoint, saved_steps
from dstts.storage.run_folder import METRICS, config_path

REPORT = "report.html"
# These keep the page to some megabytes.
MOST_CHECKPOINTS, MOST_OF_A_KIND = 4, 8
_TYPES = {records.SOUND: "audio/mpeg", records.PICTURE: "image/png", ".svg": "image/svg+xml"}
_SPEED = {
    "speed/audio_per_second": ("seconds of audio a second", ""),
    "speed/matmul_share": ("share of the matmul rate", "share"),
    "speed/data_wait": ("waiting for data", "share"),
    "speed/communication_wait": ("waiting for communication", "share"),
    "peak_memory_bytes": ("peak memory of a rank, GB", "GB"),
}


class Subject(NamedTuple):
    """A checkpoint, the base, or the recordings."""

    title: str
    folder: Path
    evaluation: Evaluation
    step: int | None = None


def write_report(run_dir: Path, so_far: History | None = None) -> Path:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    if not (run_dir / METRICS).is_file():
        raise UserError(f"{run_dir} is not a run's folder: it has no {METRICS}. Give the config's run_dir.")
    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("report_page.html").render(
        _content(run_dir, read_history(run_dir, so_far)), embedded=_embedded, format_score=format_score, titles=TITLES
    )
    files.write_bytes(run_dir / REPORT, page.encode(errors="replace"))
    return run_dir / REPORT


def _content(run_dir: Path, history: History) -> dict[str, Any]:
    folder, newest = run_dir / records.FOLDER, newest_checkpoint(run_dir)
    best = newest.manifest.position.best if newest else None
    baselines = _subjects((name, folder / name, None) for name in (RECORDINGS, BASE))
    checkpoints = _subjects((f"step {step}", place, step) for step, place in records.evaluated_steps(run_dir).items())
    featured = next((each for each in checkpoints if best and each.step == best.step), None)
    featured = featured or (checkpoints[-1] if checkpoints else None)
    return {
        "name": run_dir.resolve().name,
        "history": history,
        "best": best,
        "kept": saved_steps(run_dir),
        "colours": band_colours(history.phases) | LEVELS | {"curve": CURVE, "dots": DOTS},
        "charts": _charts(history, baselines),
        "score_names": [name for name in SCORES if any(name in each.evaluation.scores for each in checkpoints)],
        "baselines": baselines,
        "checkpoints": checkpoints,
        "featured": featured,
        "columns": baselines + _spread(checkpoints, featured),
        "prompts": _prompts(checkpoints[-1].evaluation) if checkpoints else [],
        "ranking": read_record(Ranking, folder / records.SUSPECTS),
        "suspects": folder / records.SUSPECTS,
        "config": files.read_text(config_path(run_dir)) if config_path(run_dir).is_file() else "",
    }


def _subjects(places: Iterable[tuple[str, Path, int | None]]) -> list[Subject]:
    """Those that have been evaluated."""
    found = ((title, folder, read_record(Evaluation, folder), step) for title, folder, step in places)
    return [Subject(title, folder, evaluation, step) for title, folder, evaluation, step in found if evaluation]


def _charts(history: History, baselines: Sequence[Subject]) -> Mapping[str, Mapping[str, str]]:
    def drawn(**keys: Any) -> str:
        return _data_url(chart(history.phases, **keys), ".svg")

    def levels(name: str) -> dict[str, float]:
        return {each.title: each.evaluation.scores[name] for each in baselines if name in each.evaluation.scores}

    held_out, series = history.under("eval/"), history.series
    return {
        "scores": {
            TITLES[name]: drawn(dots=held_out[name], levels=levels(name), unit="" if name in RATINGS else "share")
            for name in SCORES
            if name in held_out
        },
        "losses": {name: drawn(curve=each, dots=held_out.get(name)) for name, each in history.under("loss/").items()},
        "speed": {title: drawn(curve=series[key], unit=unit) for key, (title, unit) in _SPEED.items() if key in series},
    }


def _spread(checkpoints: Sequence[Subject], featured: Subject | None) -> list[Subject]:
    """From the first to the last in even strides, and the featured one."""
    last = len(checkpoints) - 1
    places = {round(last * index / (MOST_CHECKPOINTS - 1)) for index in range(MOST_CHECKPOINTS)}
    return [each for index, each in enumerate(checkpoints) if index in places or each is featured]


def _prompts(evaluation: Evaluation) -> list[Prompt]:
    chosen: list[Prompt] = []
    for prompt in (take.prompt for take in evaluation.takes):
        if sum(each.kind == prompt.kind for each in chosen) < MOST_OF_A_KIND:
            chosen.append(prompt)
    return chosen


def _embedded(folder: Path, key: str, ending: str) -> str:
    path = folder / f"{key}{ending}"
    with files.reading(path):
        return _data_url(path.read_bytes(), ending)


def _data_url(content: bytes, ending: str) -> str:
    return f"data:{_TYPES[ending]};base64,{base64.b64encode(content).decode()}"
