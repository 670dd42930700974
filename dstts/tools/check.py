"""Checking datasets, alone or against a run's model. Only the second needs torch."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dstts.console import Console
from dstts.data.listing import read_dataset, source_from_flags
from dstts.data.report import Report, as_json, as_text, examine
from dstts.errors import UserError


def check_data(data: Path | None, config: Path | None, options: Mapping[str, Any], cache: Path | None) -> Report:
    """`options` are keys of a dataset. They replace those that the config gives it."""
    console = Console(visible=True)
    if config:
        return _against_model(data, config, options, cache, console)
    if data is None:
        raise UserError("give a dataset's folder or list, or a --config that names one.")
    listing = read_dataset(source_from_flags({"path": data}, options), "en", cache=cache, progress=console.progress)
    return Report([listing], listing.clips, examine(listing.clips))


def show(report: Report, in_json: bool) -> None:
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
) -> Report:
    from dstts.run.config import resolve_config
    from dstts.run.data import report_data
    from dstts.storage.checkpoint import find_checkpoint, newest_checkpoint

    config = resolve_config(path, needs_data=data is None)
    train, evaluation = config.data.train, config.data.eval
    if data is not None:
        same = [source for source in (*train, *(evaluation or ())) if source.path.resolve() == data.resolve()]
        train, evaluation = (same[0] if same else source_from_flags({"path": data}, {}),), None
    train = tuple(source_from_flags(dict(source), options) for source in train)
    section = config.data.model_copy(update={"train": train, "eval": evaluation, "cache": cache or config.data.cache})
    checkpoint = newest_checkpoint(config.run_dir)
    if checkpoint is None and config.start_from:
        checkpoint, _ = find_checkpoint(config.start_from)
    return report_data(config.model_copy(update={"data": section}), checkpoint, console)
