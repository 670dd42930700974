"""Write an HTML page that compares several runs side by side, for `dstts report RUN RUN...`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dstts.config.evaluation import RATINGS, SCORES
from dstts.errors import UserError
from dstts.evaluation.curves import RUN_COLOURS, Line, Unit, comparison_chart
from dstts.evaluation.records import RECORDINGS
from dstts.evaluation.redaction import redact_config
from dstts.evaluation.report import RunRecord, data_url, first_of_each_kind, read_settings, write_page
from dstts.evaluation.scores import TITLES


@dataclass(frozen=True)
class ComparedRun:
    """Hold one run of a comparison, with the name and the colour that the page gives it."""

    name: str
    colour: str
    run: RunRecord
    settings: Mapping[str, str]  # by dotted key, without paths


def write_comparison(run_dirs: Sequence[Path], out: Path | None = None) -> Path:
    folders = [each.resolve() for each in run_dirs]
    if len(set(folders)) < len(folders) or len(folders) > len(RUN_COLOURS):
        raise UserError(f"give each run once, and at most {len(RUN_COLOURS)}.")
    configs = [read_settings(folder) for folder in run_dirs]
    runs = [
        ComparedRun(name, colour, RunRecord.read(folder), _flattened(redact_config(config)))
        for folder, config, name, colour in zip(run_dirs, configs, _names(folders), RUN_COLOURS, strict=False)
    ]
    settings = [_flattened(config) for config in configs]  # Two paths may differ only in their folders.
    evaluations = [each.run.featured.evaluation for each in runs if each.run.featured]
    keys = dict.fromkeys(key for each in runs for key in each.settings)
    recordings = [subject for each in runs for subject in each.run.baselines if subject.title == RECORDINGS]
    content = {
        "name": " · ".join(each.name for each in runs),
        "runs": runs,
        "differing": [key for key in keys if len({each.get(key) for each in settings}) > 1],
        "score_names": [name for name in SCORES if any(name in each.scores for each in evaluations)],
        "comparable": len({(each.recogniser, *sorted(t.prompt.key for t in each.takes)) for each in evaluations}) < 2,
        "prompts": first_of_each_kind(take.prompt for each in evaluations for take in each.takes),
        "recordings": recordings,
        "holds_recordings": bool(recordings),
        "charts": _charts(runs),
    }
    return write_page("comparison.html", content, out or Path("comparison.html"), overwrite=False)


def _names(folders: Sequence[Path]) -> list[str]:
    """Name runs after their folders, adding the parent folder or a number if two names would be the same."""
    for names in ([each.name for each in folders], [f"{each.parent.name}/{each.name}" for each in folders]):
        if len(set(names)) == len(names):
            return names
    return [f"{each.name} ({number})" for number, each in enumerate(folders, start=1)]


def _flattened(config: Mapping[str, Any]) -> dict[str, str]:
    """Flatten a config into dotted keys with text values, leaving out `run_dir`."""

    def flat(prefix: str, value: Any) -> Iterator[tuple[str, str]]:
        is_sections = isinstance(value, list) and any(isinstance(each, dict) for each in value)
        if isinstance(value, dict) or is_sections:
            for key, inner in enumerate(value) if is_sections else value.items():
                yield from flat(f"{prefix}{key}.", inner)
        elif prefix != "run_dir.":
            yield prefix[:-1], value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return dict(flat("", config))


def _charts(runs: Sequence[ComparedRun]) -> dict[str, dict[str, str]]:
    def names(prefix: str) -> list[str]:
        return list(dict.fromkeys(name for each in runs for name in each.run.history.under(prefix)))

    def drawn(curve: str = "", dots: str = "", unit: Unit = "") -> str:
        histories = ((each.colour, each.run.history) for each in runs)
        lines = [
            Line(colour, history.series.get(curve), history.series.get(dots), history.phases)
            for colour, history in histories
        ]
        return data_url(comparison_chart(lines, unit))

    scored = [name for name in SCORES if name in names("eval/")]
    return {
        "scores": {
            TITLES[name]: drawn(dots=f"eval/{name}", unit="" if name in RATINGS else "fraction") for name in scored
        },
        "losses": {name: drawn(f"loss/{name}", f"eval/{name}") for name in names("loss/")},
        "rates": {name: drawn(f"lr/{name}") for name in names("lr/")},
        "norms": {name: drawn(f"grad_norm/{name}") for name in names("grad_norm/")},
    }
