"""Implement `dstts check`, which checks datasets alone or against the limits of a run's model.

torch is imported only if a model is given, or if the audio is screened.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dstts.console import Console
from dstts.data.cache import cache_root
from dstts.data.listing import read_dataset, source_from_flags
from dstts.data.report import Report, as_json, as_text, examine
from dstts.errors import UserError
from dstts.tools.screening.dataset import screen_dataset


def check_data(
    data: Path | None, config: Path | None, options: Mapping[str, Any], cache: Path | None, screen: str
) -> Report:
    """Check a dataset for problems, and return the report that `dstts check` shows.

    `options` override the dataset's settings in the config. `screen` is "sample", "all" or "none", and says which clips
    are checked for other speakers, music and noise.
    """
    console = Console(visible=True)
    if config:
        report, cache = _against_model(data, config, options, cache, console)
    elif data is None:
        raise UserError("give a dataset's folder or list, or a --config that names one.")
    else:
        listing = read_dataset(source_from_flags({"path": data}, options), "en", cache=cache, progress=console.progress)
        report = Report([listing], listing.clips, examine(listing.clips))
    if screen == "none" or not report.clips:
        return report
    screening, findings = screen_dataset(report.clips, screen == "all", cache, console.progress)
    return replace(report, findings=[*report.findings, *findings], screening=screening)


def show(report: Report, in_json: bool) -> None:
    """Print a dataset report as text or JSON, and raise an error if no clip is usable."""
    if in_json:
        sys.stdout.writelines(as_json(report))
    else:
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.writelines(f"{line}\n".encode(encoding, "replace").decode(encoding) for line in as_text(report))
    sys.stdout.flush()
    if not report.clips:
        raise UserError(f"no row of {report.listings[0].source} can be used. {report.rejected[0]}")


def _against_model(
    data: Path | None, path: Path, options: Mapping[str, Any], cache: Path | None, console: Console
) -> tuple[Report, Path]:
    """Check a dataset against the model of a config, and return the report and the run's cache folder."""
    from dstts.run.config import resolve_config
    from dstts.run.data import report_data
    from dstts.storage.checkpoint import find_checkpoint, newest_checkpoint

    config = resolve_config(path, needs_data=data is None)
    train = config.data.train
    if data is not None:
        same = [source for source in config.data.sources if source.path.resolve() == data.resolve()]
        train = (same[0] if same else source_from_flags({"path": data}, {}),)
    train = tuple(source_from_flags(dict(source), options) for source in train)
    update = {"train": train, "eval": None if data else config.data.eval, "cache": cache or config.data.cache}
    checkpoint = newest_checkpoint(config.run_dir)
    if checkpoint is None and config.start_from:
        checkpoint, _ = find_checkpoint(config.start_from)
    config = config.model_copy(update={"data": config.data.model_copy(update=update)})
    return report_data(config, checkpoint, console), cache_root(config)
