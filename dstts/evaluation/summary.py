"""Build the table of metrics before and after training, which `dstts tune` and the model card show."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dstts.config.evaluation import RATINGS
from dstts.evaluation.records import Evaluation
from dstts.evaluation.scores import TITLES, format_score

# A metric that worsens by more than this is flagged. The other error rates would only repeat the word errors.
_TOLERANCES = {"wer": 0.1, "runaway": 0.1, "similarity": 0.05, "unseen_similarity": 0.05, "naturalness": 0.5}
_KINDS = {
    "held-out": "held-out sentences",
    "one-word": "one-word texts",
    "repeated": "repeated words",
    "long": "long texts",
    "yours": "your sentences",
    "unseen voice": "unseen voices",
}


class _Row(NamedTuple):
    """Identify one metric of one group of samples, such as the word error rate of one speaker."""

    field: str  # "kind", "speaker" or "language"
    group: str
    score: str

    def value(self, evaluation: Evaluation) -> float | None:
        return evaluation.by.get(self.field, {}).get(self.group, {}).get(self.score)

    def title(self) -> str:
        group = _KINDS[self.group] if self.field == "kind" else f"{self.field} {self.group}"
        return f"{TITLES[self.score]}, {group}"


_ALWAYS_SHOWN = (
    _Row("kind", "held-out", "similarity"),
    _Row("kind", "held-out", "wer"),
    _Row("kind", "held-out", "naturalness"),
    _Row("kind", "one-word", "wer"),
)


def summary_table(evaluations: Mapping[str, Evaluation]) -> list[list[str]]:
    """Tabulate the main metrics before and after training, and any other metric that got much worse.

    `evaluations` has the key "after", and may have "before" and "recordings".
    """
    after = evaluations["after"]
    worse = list(_much_worse(evaluations["before"], after)) if "before" in evaluations else []
    table = [["", *evaluations]]
    for row in dict.fromkeys([*_ALWAYS_SHOWN, *worse]):
        if row.value(after) is not None:
            title = f"{row.title()} (much worse)" if row in worse else row.title()
            table.append([title, *(format_score(row.score, row.value(each)) for each in evaluations.values())])
    return table


def _much_worse(before: Evaluation, after: Evaluation) -> Iterator[_Row]:
    for field, groups in after.by.items():
        if len(groups) == 1 and field != "kind":  # A single speaker or language only averages the kinds.
            continue
        for row in (_Row(field, group, score) for group in groups for score in _TOLERANCES):
            old = row.value(before)
            new = row.value(after)
            sign = -1 if row.score in RATINGS else 1  # A rating gets worse by falling, and an error rate by rising.
            if old is not None and new is not None and sign * (new - old) > _TOLERANCES[row.score]:
                yield row
