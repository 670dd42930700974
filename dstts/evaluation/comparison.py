"""`dstts report RUN RUN...`: several runs side by side on one page."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dstts.config.evaluation import RATINGS, SCORES
from dstts.config.source import ConfigSource
from dstts.errors import UserError
from dstts.evaluation.curves import RUN_COLOURS, Line, Unit, compared
from dstts.evaluation.records import RECORDINGS
from dstts.evaluation.report import RunRecord, first_of_each_kind, svg_url, write_page
from dstts.evaluation.scores import TITLES
from dstts.storage.run_folder import config_path

COMPARISON = "comparison.html"


@dataclass(frozen=True)
class Entrant:
    name: str
    colour: str
    run: RunRecord
    settings: Mapping[str, str]


def write_comparison(run_dirs: Sequence[Path], out: Path | None = None) -> Path:
    folders = [each.resolve() for each in run_dirs]
    if len(set(folders)) < len(folders) or len(folders) > len(RUN_COLOURS):
        raise UserError(f"give each run once, and at most {len(RUN_COLOURS)}.")
    entrants = [
        Entrant(name, colour, RunRecord.read(folder), _settings(folder))
        for folder, name, colour in zip(run_dirs, _names(folders), RUN_COLOURS, strict=False)
    ]
    evaluations = [each.run.featured.evaluation for each in entrants if each.run.featured]
    keys = dict.fromkeys(key for each in entrants for key in each.settings)
    content = {
        "name": " · ".join(each.name for each in entrants),
        "entrants": entrants,
        "differing": [key for key in keys if len({each.settings.get(key) for each in entrants}) > 1],
        "score_names": [name for name in SCORES if any(name in each.scores for each in evaluations)],
        "comparable": len({(each.recogniser, *sorted(t.prompt.key for t in each.takes)) for each in evaluations}) < 2,
        "prompts": first_of_each_kind(take.prompt for each in evaluations for take in each.takes),
        "recordings": [subject for each in entrants for subject in each.run.baselines if subject.title == RECORDINGS],
        "charts": _charts(entrants),
    }
    return write_page("comparison.html", content, out or Path(COMPARISON), is_ours=False)


def _names(folders: Sequence[Path]) -> list[str]:
    """As much of each path's end as tells them apart."""
    depths = range(1, max(len(folder.parts) for folder in folders) + 1)
    candidates = ([str(Path(*folder.parts[-depth:])) for folder in folders] for depth in depths)
    return next(names for names in candidates if len(set(names)) == len(names))


def _settings(run_dir: Path) -> dict[str, str]:
    def flat(prefix: str, value: Any) -> Iterator[tuple[str, str]]:
        is_sections = isinstance(value, list) and any(isinstance(each, dict) for each in value)
        if isinstance(value, dict) or is_sections:
            for key, inner in enumerate(value) if is_sections else value.items():
                yield from flat(f"{prefix}{key}.", inner)
        elif prefix != "run_dir.":
            yield prefix[:-1], value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return dict(flat("", ConfigSource(config_path(run_dir)).tree)) if config_path(run_dir).is_file() else {}


def _charts(entrants: Sequence[Entrant]) -> dict[str, dict[str, str]]:
    def names(prefix: str) -> list[str]:
        return list(dict.fromkeys(name for each in entrants for name in each.run.history.under(prefix)))

    def drawn(curve: str = "", dots: str = "", unit: Unit = "") -> str:
        histories = ((each.colour, each.run.history) for each in entrants)
        lines = [Line(colour, own.series.get(curve), own.series.get(dots), own.phases) for colour, own in histories]
        return svg_url(compared(lines, unit))

    scored = [name for name in SCORES if name in names("eval/")]
    return {
        "scores": {
            TITLES[name]: drawn(dots=f"eval/{name}", unit="" if name in RATINGS else "share") for name in scored
        },
        "losses": {name: drawn(f"loss/{name}", f"eval/{name}") for name in names("loss/")},
        "rates": {name: drawn(f"lr/{name}") for name in names("lr/")},
        "norms": {name: drawn(f"grad_norm/{name}") for name in names("grad_norm/")},
    }
