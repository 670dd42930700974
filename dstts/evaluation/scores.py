"""Count the errors in transcripts, aggregate per-sample results into metrics, and format those metrics."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import jiwer

from dstts.config.evaluation import SCORES, SIMILARITIES
from dstts.evaluation.records import Errors, Evaluation, ScoredSample, Scores
from dstts.storage.checkpoint import Best
from dstts.text.sentences import spoken_words

SPARE_WORDS = 3
_FORMATS = {**dict.fromkeys(SIMILARITIES, ".3f"), "naturalness": ".2f"}  # All other metrics are percentages.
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
    """Count the word and character errors of a transcript against its text. Return None if the text has no words."""
    wanted, got = (spoken_words(each, language, digits_only) for each in (text, heard))
    if not wanted:
        return None
    reference = " ".join(wanted)
    # Truncate the transcript, or a recogniser that loops on one clip would dominate the overall error rate.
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
    """Pool the error counts of several samples into word, character, deletion and insertion error rates."""
    if not errors:
        return {}
    total = Errors(**{name: sum(getattr(each, name) for each in errors) for name in Errors.model_fields})
    return {
        "wer": (total.substituted + total.skipped + total.inserted) / total.words,
        "cer": total.wrong_characters / total.characters,
        "skipped": total.skipped / total.words,
        "inserted": total.inserted / total.words,
    }


def score(takes: Sequence[ScoredSample]) -> Scores:
    """Aggregate scored samples into overall metrics, omitting each metric that no sample has."""
    means = {"runaway": [float(take.runaway) for take in takes]}
    for name, trained in zip(SIMILARITIES, (True, False), strict=True):
        means[name] = [t.similarity for t in takes if t.similarity is not None and t.prompt.trained == trained]
    means["naturalness"] = [take.naturalness for take in takes if take.naturalness is not None]
    rates = error_rates([take.errors for take in takes if take.errors])
    return rates | {name: fmean(values) for name, values in means.items() if values}


def summarise(takes: Sequence[ScoredSample], recogniser: str | None) -> Evaluation:
    """Aggregate scored samples into overall metrics, and into metrics by speaker, language and kind of text."""
    by = {}
    for field in ("speaker", "language", "kind"):
        names = dict.fromkeys(getattr(take.prompt, field) for take in takes)
        by[field] = {name: score([take for take in takes if getattr(take.prompt, field) == name]) for name in names}
    return Evaluation(recogniser=recogniser, scores=score(takes), by=by, takes=list(takes))


def format_score(name: str, value: float | None) -> str:
    if value is None:
        return ""
    return format(value, _FORMATS.get(name, ".1%"))


def format_scores(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{TITLES[name]} {format_score(name, scores[name])}" for name in SCORES if name in scores)


def describe_best(best: Best) -> str:
    if best.measure in SCORES:
        return f"step {best.step}, with {format_scores({best.measure: best.value})}"
    return f"step {best.step}, with a validation {best.measure} loss of {best.value:.4g}"
