"""Our networks have the original's tensor names, but for weight norm's."""

import re

_PARTS = {"weight_g": "parametrizations.weight.original0", "weight_v": "parametrizations.weight.original1"}
_OURS = re.compile("|".join(map(re.escape, _PARTS.values())) + "$")


def their_name(ours: str) -> str:
    return _OURS.sub(lambda found: next(theirs for theirs, own in _PARTS.items() if own == found[0]), ours)
