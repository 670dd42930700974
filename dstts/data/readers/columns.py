"""Which column plays which role, by the names that datasets give them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from dstts.data.readers.walking import fold
from dstts.errors import UserError, some

Columns = dict[str, tuple[int, ...]]  # by role. Only the text has several, and the first that is not empty counts.

OVERRIDE = "Name them with `columns`, as in `--columns audio=1,text=2,speaker=3`."
_NORMALISED = "normalizedtext normalisedtext textnormalized textnormalised normalizedtranscription normalizedtranscript"
# Without case, spaces and punctuation. The earlier name wins.
_NAMES = {
    "audio": "audiofilepath audiofile filename audiofilename audiopath filepath wavfilename wavfile wavpath audio wav "
    "path file clip recording clipid fileid audioid utteranceid uttid id name basename stem",
    "text": "text sentence transcription transcript rawtext textoriginal originaltext rawtranscription utterance "
    "prompt script caption phonemes",
    "speaker": "speakername speaker speakerid clientid spkid spk voice narrator reader",
    "language": "language lang locale languagecode",
    "offset": "offset start starttime startsec startseconds starts begin begintime startms",
    "duration": "duration",
    "end": "end endtime endsec endseconds ends stop stoptime endms",
}


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return "".join(filter(str.isalnum, fold(name)))


def is_name_of(role: str, cell: str) -> bool:
    return plain(cell) in _NAMES[role].split()


def by_names(header: Sequence[str], given: Mapping[str, str]) -> Columns:
    """The roles that a header has. `given` holds the user's choices: a name, a number from 1, or nothing."""
    names = list(map(plain, header))

    def first(choices: str) -> tuple[int, ...]:
        return next(((names.index(name),) for name in choices.split() if name in names), ())

    columns = {role: first(choices) for role, choices in _NAMES.items()}
    columns["text"] = first(_NORMALISED) + columns["text"]
    for role, column in given.items():
        if column.isdecimal():
            columns[role] = (int(column) - 1,) if int(column) <= len(header) else ()
        else:
            columns[role] = first(plain(column))
    if columns["offset"] and names[columns["offset"][0]] != "offset" and not (columns["end"] or columns["duration"]):
        columns["offset"] = columns["offset"] if "offset" in given else ()  # A start alone may be anything's.
    chosen = {columns[role] for role in given}
    return {role: places for role, places in columns.items() if places and (role in given or places not in chosen)}


def time_unit(header: Sequence[str], columns: Columns) -> str:
    """What follows the cells of times, so that they say their unit."""
    return "ms" if header and "offset" in columns and plain(header[columns["offset"][0]]).endswith("ms") else ""


def require(source: Path, header: Sequence[str], given: Mapping[str, str], columns: Columns) -> None:
    listed = some([name for name in header if name], 20) or "none"
    for role, column in given.items():
        if column and role not in columns:
            raise UserError(f"{source} has no column '{column}' for the {role}. Its columns are: {listed}.")
    for role in ("audio", "text"):
        if role not in columns:
            raise UserError(f"{source}: it is unclear which column has the {role}, among: {listed}. {OVERRIDE}")
    names = list(map(plain, header))
    for role, (place, *_) in columns.items():
        if names[place] and names.count(names[place]) > 1 and not given.get(role, "").isdecimal():
            raise UserError(f"{source} has several columns named '{header[place]}'. {OVERRIDE}")


def describe(columns: Columns, header: Sequence[str] = ()) -> dict[str, str]:
    return {
        role: ", else ".join(f"'{header[n]}'" if n < len(header) and header[n] else f"column {n + 1}" for n in places)
        for role, places in columns.items()
        if role not in ("duration", "end") or "offset" in columns
    }


def format_of(header: Sequence[str]) -> str:
    names = set(map(plain, header))
    marks = {"clientid": "commonvoice", "audiofilepath": "nemo", "audiofile": "coqui", "filename": "audiofolder"}
    return next((kind for name, kind in marks.items() if name in names), "table")
