"""From transcripts to counts of errors, and from takes to scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

import jiwer

from dstts.config.evaluation import SCORES, SIMILARITIES
from dstts.evaluation.records import Errors, Evaluation, Scores, Take
from dstts.storage.checkpoint import Best
from dstts.text.sentences import spoken_words

SPARE_WORDS = 3
TITLES = {
    "wer": "word errors",
    "cer": "character errors",
    "skipped": "skipped words",
    "inserted": "inserted words",
    "runaway": "runaways",
    "similarity": "similarity",
    "unseen_similarity": "unseen similarity",
    "naturalness": "naturalness",
}


def count_errors(text: str, heard: str, language: str, digits_only: bool = False) -> Errors | None:
    wanted, got = (spoken_words(each, language, digits_only) for each in (text, heard))
    if not wanted:
        return None
    # A recogniser that goes in circles on one clip would otherwise decide the score of all.
    reference = " ".join(wanted)
    hypothesis = " ".join(got[: 2 * len(wanted) + SPARE_WORDS])
    words = jiwer.process_words(reference, hypothesis)
    letters = jiwer.process_characters(reference, hypothesis)
    return Errors(
        words=len(wanted),
        substituted=words.substitutions,
        skipped=words.deletions,
        inserted=words.insertions,
        characters=len(reference),
        wrong_characters=letters.substitutions + letters.deletions + letters.insertions,
    )


def error_rates(errors: Sequence[Errors]) -> Scores:
    if not errors:
        return {}
    total = Errors(**{name: sum(getattr(each, name) for each in errors) for name in Errors.model_fields})
    return {
        "wer": (total.substituted + total.skipped + total.inserted) / total.words,
        "cer": total.wrong_characters / total.characters,
        "skipped": total.skipped / total.words,
        "inserted": total.inserted / total.words,
    }


def score(takes: Sequence[Take]) -> Scores:
    """What no take tells is left out."""
    means = {"runaway": [float(take.runaway) for take in takes]}
    for name, trained in zip(SIMILARITIES, (True, False), strict=True):
        means[name] = [t.similarity for t in takes if t.similarity is not None and t.prompt.trained == trained]
    means["naturalness"] = [take.naturalness for take in takes if take.naturalness is not None]
    rates = error_rates([take.errors for take in takes if take.errors])
    return rates | {name: fmean(values) for name, values in means.items() if values}


def summarise(takes: Sequence[Take], recogniser: str | None) -> Evaluation:
    by = {}
    for field in ("speaker", "language", "kind"):
        groups = defaultdict(list)
        for take in takes:
            groups[getattr(take.prompt, field)].append(take)
        by[field] = {name: score(group) for name, group in groups.items()}
    return Evaluation(recogniser=recogniser, scores=score(takes), by=by, takes=list(takes))


def format_score(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return format(value, ".3f" if name in SIMILARITIES else ".2f" if name == "naturalness" else ".1%")


def format_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{TITLES[name]} {format_score(name, scores[name])}" for name in SCORES if name in scores)


def describe_best(best: Best) -> str:
    if best.measure in SCORES:
        return f"step {best.step}, with {format_scores({best.measure: best.value})}"
    return f"step {best.step}, with a held-out {best.measure} loss of {best.value:.4g}"
