"""`dstts evaluate`: an export, beside the recordings and perhaps its base."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dstts.api.family import Speaker
from dstts.config.evaluation import SCORES, Evaluate
from dstts.config.schema import validate
from dstts.console import Console
from dstts.data.listing import read_dataset, source_from_flags
from dstts.data.table import Clips
from dstts.errors import ConfigError, UserError, some
from dstts.evaluation.judge import Judge
from dstts.evaluation.media import media_of
from dstts.evaluation.performing import Performance, perform, play_back
from dstts.evaluation.records import BASE, FORMAT, FORMAT_VERSION, RECORDINGS, Evaluation, write_record
from dstts.evaluation.scores import TITLES, shown, sum_up
from dstts.evaluation.script import write_script
from dstts.storage.tensors import choose_device
from dstts.synthesis import open_speaker
from dstts.tables import aligned

MODEL = "model"


def evaluate_export(
    model: Path,
    datasets: Sequence[Mapping[str, Any]],
    settings: Mapping[str, Any],
    *,
    base: str | None = None,
    clone: bool = False,
    seed: int = 0,
    device: str | None = None,
    out: Path | None = None,
    vocoder: str | None = None,
) -> dict[str, Evaluation]:
    """`datasets` and `settings` have the keys of a config's datasets and of its `evaluate` section."""
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists. Choose a new or empty folder.")
    console, place = Console(visible=True), choose_device(device)
    speaker = open_speaker(str(model), place, vocoder)
    clips = Clips.joined(_read(dataset, speaker, console) for dataset in datasets)
    try:
        chosen = validate(Evaluate, settings)
        lines = write_script(chosen, clips, clips[:0], also_trained=() if clone else speaker.voices)
    except ConfigError as error:
        raise UserError(str(error).removeprefix("evaluate.")) from error
    languages = list(dict.fromkeys(line.prompt.language for line in lines))
    if mute := [language for language in languages if not speaker.knows(language)]:
        raise UserError(f"the model does not speak {some(mute)}, only {some(speaker.languages, 20)}. See --language.")
    if base and not Path(base).exists() and base.count("/") != 1:
        raise UserError(f"--base: there is nothing at {base}.")
    earlier = open_speaker(base, place) if base else None
    judge = Judge(chosen, place, flags=True)
    available, warnings = judge.check(languages)
    for warning in warnings:
        console.warn(warning)
    judge = judge if available == chosen else Judge(available, place, flags=True)

    def judged(name: str, coming: Iterable[Performance]) -> Evaluation:
        performances = []
        with console.progress(f"{name}, sentence", len(lines)) as bar:
            for performance in coming:
                performances.append(performance)
                bar.advance(1)
        evaluation = sum_up(judge.takes(performances), chosen.recogniser)
        if out:
            write_record(out / name, evaluation, {each.line.prompt.key: media_of(each, None) for each in performances})
        return evaluation

    subjects = {MODEL: perform(speaker, lines, seed, stored_voices=True)}
    subjects |= {BASE: perform(earlier, lines, seed)} if earlier else {}
    return {name: judged(name, coming) for name, coming in (subjects | {RECORDINGS: play_back(lines)}).items()}


def _read(dataset: Mapping[str, Any], speaker: Speaker, console: Console) -> Clips:
    listing = read_dataset(source_from_flags({}, dataset), speaker.languages[0], progress=console.progress)
    if not listing.clips:
        raise UserError(f"no row of {listing.source} can be used. {listing.rejected[0]}")
    if listing.rejected:
        console.warn(f"{len(listing.rejected)} row(s) are left out. `dstts check` lists them. {listing.rejected[0]}")
    return listing.clips


def as_json(results: Mapping[str, Evaluation]) -> str:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    bodies = {name: each.model_dump(mode="json", exclude=set(header)) for name, each in results.items()}
    return json.dumps(header | bodies, indent=2)


def as_text(results: Mapping[str, Evaluation]) -> str:
    names = [name for name in SCORES if any(name in each.scores for each in results.values())]
    groups = {"all": {subject: each.scores for subject, each in results.items()}}
    for field, by_name in results[MODEL].by.items():
        for group in by_name if len(by_name) > 1 else ():
            found = {subject: each.by[field][group] for subject, each in results.items() if group in each.by[field]}
            groups[group if field == "kind" else f"{field} {group}"] = found
    rows = [["", "", *(TITLES[name] for name in names)]]
    for title, subjects in groups.items():
        for index, (subject, scores) in enumerate(subjects.items()):
            rows.append(["" if index else title, subject, *(shown(name, scores.get(name)) for name in names)])
    return "\n".join(line.rstrip() for line in aligned(rows))
