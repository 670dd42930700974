"""Write a run's report as one HTML page that needs no other file, no network and no JavaScript."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dstts import files
from dstts.config.evaluation import RATINGS, SCORES
from dstts.config.source import ConfigSource
from dstts.errors import UserError
from dstts.evaluation.curves import CURVE, DOTS, LEVELS, History, band_colours, chart, read_history
from dstts.evaluation.records import (
    BASE,
    FOLDER,
    PICTURE,
    RECORDINGS,
    SOUND,
    SUSPECTS,
    Evaluation,
    Prompt,
    Ranking,
    ScoredSample,
    evaluated_steps,
    read_record,
)
from dstts.evaluation.redaction import file_name, redact_change, redact_config, without_folders
from dstts.evaluation.scores import TITLES, format_score
from dstts.storage.checkpoint import Best, newest_checkpoint, pinned_steps, saved_steps
from dstts.storage.run_folder import METRICS, config_path

REPORT = "report.html"
# These limits keep the page down to a few megabytes.
MAX_CHECKPOINTS = 4
MAX_PROMPTS_PER_KIND = 8
_TYPES = {SOUND: "audio/mpeg", PICTURE: "image/png", ".svg": "image/svg+xml"}
_COLOURS = {"curve": CURVE, "dots": DOTS}
_SIGNATURE = b'<meta name="generator" content="dstts">'
_SPEED = {
    "speed/audio_per_second": ("seconds of audio a second", ""),
    "speed/matmul_share": ("fraction of the peak matmul rate", "fraction"),
    "speed/data_wait": ("waiting for data", "fraction"),
    "speed/communication_wait": ("waiting for communication", "fraction"),
    "peak_memory_bytes": ("peak memory of a rank, GB", "GB"),
}


class Subject(NamedTuple):
    """Hold the stored evaluation of one checkpoint, of the base model, or of the real recordings."""

    title: str
    folder: Path
    evaluation: Evaluation
    step: int | None = None

    def take(self, key: str) -> ScoredSample | None:
        return next((take for take in self.evaluation.takes if take.prompt.key == key), None)

    @property
    def voice_files(self) -> set[str]:
        """Return the speaker names that are really file paths, because they come from `evaluate.voices`."""
        return {take.prompt.speaker for take in self.evaluation.takes if take.prompt.kind == "unseen voice"}


@dataclass(frozen=True)
class RunRecord:
    """Hold what the HTML reports show of a run: its metrics over time, its evaluations and its config changes."""

    history: History
    best: Best | None
    changes: Sequence[tuple[int, str]]
    baselines: list[Subject]
    checkpoints: list[Subject]

    @classmethod
    def read(cls, run_dir: Path, so_far: History | None = None) -> "RunRecord":
        if not (run_dir / METRICS).is_file():
            raise UserError(f"{run_dir} is not a run's folder: it has no {METRICS}. Give the config's run_dir.")
        folder = run_dir / FOLDER
        newest = newest_checkpoint(run_dir)
        return cls(
            read_history(run_dir, so_far),
            newest.manifest.position.best if newest else None,
            [(step, redact_change(change)) for step, change in newest.manifest.changes] if newest else [],
            _subjects((name, folder / name, None) for name in (RECORDINGS, BASE)),
            _subjects((f"step {step}", place, step) for step, place in evaluated_steps(run_dir).items()),
        )

    def is_best(self, subject: Subject) -> bool:
        return self.best is not None and subject.step == self.best.step

    @property
    def featured(self) -> Subject | None:
        """Return the evaluation of the best checkpoint, or the newest evaluation if the best has none."""
        return next(filter(self.is_best, self.checkpoints), self.checkpoints[-1] if self.checkpoints else None)


def write_report(run_dir: Path, so_far: History | None = None, out: Path | None = None) -> Path:
    """Write a run's HTML report and return its path. Pass the same `so_far` each time to read only new metrics."""
    run = RunRecord.read(run_dir, so_far)
    suspects = run_dir / FOLDER / SUSPECTS
    ranking = read_record(Ranking, suspects)
    content = vars(run) | {
        "name": run_dir.resolve().name,
        "kept": saved_steps(run_dir),
        "pinned": pinned_steps(run_dir),
        "colours": band_colours(run.history.phases) | LEVELS | _COLOURS,
        "charts": _charts(run),
        "score_names": [name for name in SCORES if any(name in each.evaluation.scores for each in run.checkpoints)],
        "featured": run.featured,
        "columns": run.baselines + _spread(run.checkpoints, run.featured),
        "prompts": first_of_each_kind(take.prompt for each in run.checkpoints[-1:] for take in each.evaluation.takes),
        "ranking": ranking,
        "suspects": suspects,
        "holds_recordings": bool(ranking) or any(each.title == RECORDINGS for each in run.baselines),
        "config": _as_yaml(redact_config(read_settings(run_dir))),
    }
    return write_page("report.html", content, out or run_dir / REPORT, overwrite=out is None)


def read_settings(run_dir: Path) -> dict[str, Any]:
    """Return the config that the run recorded, with its values as text."""
    return ConfigSource(config_path(run_dir)).tree if config_path(run_dir).is_file() else {}


class _PlainDumper(yaml.SafeDumper):
    """Dump YAML without putting quotes around strings that look like numbers."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)
        return tag if tag.endswith((":null", ":seq", ":map")) else self.DEFAULT_SCALAR_TAG


def _as_yaml(tree: Mapping[str, Any]) -> str:
    return yaml.dump(tree, Dumper=_PlainDumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def write_page(template: str, content: Mapping[str, Any], path: Path, overwrite: bool) -> Path:
    """Render an HTML template to a file. Without `overwrite`, refuse to replace a file that dstts did not write."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    with files.writing(path):
        if not overwrite and path.exists() and not (path.is_file() and _SIGNATURE in path.read_bytes()):
            raise UserError(f"dstts did not make {path}, and keeps it. Choose another --out.")
    pages = Environment(loader=PackageLoader(__package__, "pages"), autoescape=True, undefined=StrictUndefined)
    pages.filters.update(file_name=file_name, without_folders=without_folders)
    shared = {"colours": _COLOURS, "embedded": _embedded, "format_score": format_score, "titles": TITLES}
    files.write_bytes(path, pages.get_template(template).render(shared | dict(content)).encode(errors="replace"))
    return path


def _subjects(places: Iterable[tuple[str, Path, int | None]]) -> list[Subject]:
    """Read the evaluation in each of the given folders, skipping the folders that do not exist."""
    found = ((title, folder, read_record(Evaluation, folder), step) for title, folder, step in places)
    return [Subject(title, folder, evaluation, step) for title, folder, evaluation, step in found if evaluation]


def _charts(run: RunRecord) -> Mapping[str, Mapping[str, str]]:
    history = run.history

    def drawn(**keys: Any) -> str:
        return data_url(chart(history.phases, marks=[step for step, _ in run.changes], **keys))

    def levels(name: str) -> dict[str, float]:
        return {each.title: each.evaluation.scores[name] for each in run.baselines if name in each.evaluation.scores}

    validation = history.under("eval/")
    return {
        "scores": {
            TITLES[name]: drawn(dots=validation[name], levels=levels(name), unit="" if name in RATINGS else "fraction")
            for name in SCORES
            if name in validation
        },
        "losses": {name: drawn(curve=each, dots=validation.get(name)) for name, each in history.under("loss/").items()},
        "updates": {
            f"{name}, {title}": drawn(curve=each)
            for prefix, title in {"lr/": "learning rate", "grad_norm/": "gradient norm"}.items()
            for name, each in history.under(prefix).items()
        },
        "speed": {
            title: drawn(curve=history.series[key], unit=unit)
            for key, (title, unit) in _SPEED.items()
            if key in history.series
        },
    }


def _spread(checkpoints: Sequence[Subject], featured: Subject | None) -> list[Subject]:
    """Choose a few evenly spaced checkpoints from the first to the last, and add the featured checkpoint."""
    last = len(checkpoints) - 1
    places = {round(last * index / (MAX_CHECKPOINTS - 1)) for index in range(MAX_CHECKPOINTS)}
    return [each for index, each in enumerate(checkpoints) if index in places or each is featured]


def first_of_each_kind(prompts: Iterable[Prompt]) -> list[Prompt]:
    """Remove duplicate prompts, and keep only the first few of each kind, such as held-out or one-word."""
    chosen: list[Prompt] = []
    for prompt in {prompt.key: prompt for prompt in prompts}.values():
        if sum(each.kind == prompt.kind for each in chosen) < MAX_PROMPTS_PER_KIND:
            chosen.append(prompt)
    return chosen


def _embedded(folder: Path, key: str, ending: str) -> str:
    path = folder / f"{key}{ending}"
    with files.reading(path):
        return data_url(path.read_bytes(), ending)


def data_url(content: bytes, ending: str = ".svg") -> str:
    """Encode the content of a file as a data URL, so that an HTML page can embed it."""
    return f"data:{_TYPES[ending]};base64,{base64.b64encode(content).decode()}"
