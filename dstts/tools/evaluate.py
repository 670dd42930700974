"""Implement `dstts evaluate`, which scores an export against the real recordings and, optionally, its base model."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dstts.api.speaker import Speaker, trained_speakers
from dstts.config.evaluation import SCORES, Evaluate
from dstts.config.schema import validate_settings
from dstts.console import Console, format_table
from dstts.data.clips import DEFAULT_SPEAKER, Clips
from dstts.data.listing import read_dataset, source_from_flags
from dstts.devices import choose_device
from dstts.errors import ConfigError, UserError, short_list
from dstts.evaluation.records import BASE, FORMAT, FORMAT_VERSION, RECORDINGS, Evaluation, write_record
from dstts.evaluation.samples import Sample, choose_items, recorded_samples, synthesise
from dstts.evaluation.scorer import Scorer
from dstts.evaluation.scores import TITLES, format_score, summarise
from dstts.storage.checkpoint import Step
from dstts.synthesis.models import open_model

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
    step: Step = None,
) -> dict[str, Evaluation]:
    """Generate and score samples, and return one evaluation each for the model, its base and the recordings.

    `datasets` has the keys of a config's datasets, and `settings` those of its `evaluate` section.
    """
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists. Choose a new or empty folder.")
    console = Console(visible=True)
    place = choose_device(device)
    speaker, lexicon = open_model(str(model), place, vocoder, step)
    clips = Clips.joined(_read(dataset, speaker, console) for dataset in datasets)
    clips.use_lexicon(lexicon)
    try:
        chosen = validate_settings(Evaluate, settings)
        items = choose_items(chosen, clips, clips[:0], also_trained=() if clone else trained_speakers(speaker))
    except ConfigError as error:
        raise UserError(str(error).removeprefix("evaluate.")) from error
    languages = list(dict.fromkeys(item.prompt.language for item in items))
    if unknown := [language for language in languages if not speaker.knows(language)]:
        raise UserError(
            f"the model does not speak {short_list(unknown)}, only {short_list(speaker.languages, 20)}. See --language."
        )
    if base and not Path(base).exists() and base.count("/") != 1:
        raise UserError(f"--base: there is nothing at {base}.")
    base_speaker = open_model(base, place)[0] if base else None
    scorer = Scorer(chosen, place, flags=True)
    for warning in scorer.check(languages)[1]:
        console.warn(warning)

    def evaluate(name: str, pending: Iterable[Sample]) -> Evaluation:
        samples = []
        with console.progress(f"{name}, sentence", len(items)) as bar:
            for sample in pending:
                samples.append(sample)
                bar.advance(1)
        evaluation = summarise(scorer.score(samples), chosen.recogniser)
        if out:
            write_record(out / name, evaluation, {each.item.prompt.key: each.media(None) for each in samples})
        return evaluation

    subjects = {MODEL: synthesise(speaker, items, seed, stored_voices=True)}
    if base_speaker:
        subjects[BASE] = synthesise(base_speaker, items, seed)
    subjects[RECORDINGS] = recorded_samples(items)
    return {name: evaluate(name, pending) for name, pending in subjects.items()}


def _read(dataset: Mapping[str, Any], speaker: Speaker, console: Console) -> Clips:
    """Read a dataset, spelling speaker names as the model does. If the model has one voice, unnamed clips get it."""
    unnamed = next(iter(speaker.voices)) if len(speaker.voices) == 1 else DEFAULT_SPEAKER
    spellings = {name.casefold(): name for name in trained_speakers(speaker)}
    source = source_from_flags({}, dataset)
    listing = read_dataset(source, speaker.languages[0], unnamed, progress=console.progress, spellings=spellings)
    if not listing.clips:
        raise UserError(f"no row of {listing.source} can be used. {listing.rejected[0]}")
    if listing.rejected:
        console.warn(f"{len(listing.rejected)} row(s) are left out. `dstts check` lists them. {listing.rejected[0]}")
    return listing.clips


def scores_as_json(results: Mapping[str, Evaluation]) -> str:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    bodies = {name: each.model_dump(mode="json", exclude=set(header)) for name, each in results.items()}
    return json.dumps(header | bodies, indent=2)


def scores_as_text(results: Mapping[str, Evaluation]) -> str:
    """Format evaluations as a table, with overall metrics first and then those of each group of samples."""
    names = [name for name in SCORES if any(name in each.scores for each in results.values())]
    groups = {"all": {subject: each.scores for subject, each in results.items()}}
    for field, by_name in results[MODEL].by.items():
        for group in by_name if len(by_name) > 1 else ():
            found = {subject: each.by[field][group] for subject, each in results.items() if group in each.by[field]}
            groups[group if field == "kind" else f"{field} {group}"] = found
    rows = [["", "", *(TITLES[name] for name in names)]]
    for title, subjects in groups.items():
        for index, (subject, scores) in enumerate(subjects.items()):
            rows.append(["" if index else title, subject, *(format_score(name, scores.get(name)) for name in names)])
    return format_table(rows)
