# ruff: noqa: RUF001
"""Tell a Roman numeral in English from a pronoun, a letter or an abbreviation, by the words around it."""

import re

from dstts.text.english import FUNCTION_WORDS, NEW_SENTENCE
from dstts.text.numbers import Numbers
from dstts.text.roman.numeral import Numeral


def _ending(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that matches the words directly before a numeral."""
    return re.compile(rf"(?:{pattern})\s\Z")


# These run into the hundreds, and are never counted with letters.
_LONG_SERIES = "chapter|canto|psalm|sonnet|page|super bowl|wrestlemania|olympiad"
_SERIES = (
    "act|amendment|annex|appendix|article|book|category|class|division|episode|figure|grade|lecture|lesson|level|mark|"
    "number|paragraph|part|phase|plate|round|scene|schedule|season|section|stage|stanza|stave|table|tier|title|type|"
    "unit|verse|volume|vol|tome|"
    "vatican|apollo|artemis|voyager|saturn|rocky|world war|(?-i:Letter|LETTER|Adventure|ADVENTURE|Essay|ESSAY)"
)
_AFTER_LONG_SERIES = _ending(rf"\b(?i:(?:{_LONG_SERIES})s?)")
_AFTER_SERIES = _ending(rf"\b(?i:({_LONG_SERIES}|{_SERIES})s?)")
_AFTER_PART_OF_A_BOOK = _ending(r"\b(?i:article|book|part|plate|section|stanza|volume)")
_DETERMINERS = "the|an?|this|that|these|those|each|every|any|some|what|whatever|which|my|his|her|your|our|their|one"
_AFTER_DETERMINER = _ending(
    rf"\b(?i:(?:{_DETERMINERS})\s(?!\S+\s(?:{FUNCTION_WORDS})\s|(?:of|in|is|was)\s))(?:\S+\s)?\S+"
)

_RULERS = (
    "Abdullah|Adrian|Afonso|Albert|Alexander|Alexios|Alfonso|Amenhotep|Anne|Antiochus|Artaxerxes|Baldwin|Basil|Bayezid|"
    "Benedict|Boniface|Casimir|Catherine|Celestine|Charles|Christian|Clement|Cleopatra|Conrad|Constantine|Cyrus|Darius|"
    "David|Edward|Elizabeth|Emmanuel|Eric|Faisal|Felipe|Ferdinand|Francis|Frederick|Friedrich|George|Gregory|Gustaf|"
    "Gustav|Gustavus|Haakon|Harald|Harold|Hassan|Henri|Henry|Innocent|Isabella|Ivan|James|John|Joseph|Julius|Justinian|"
    "Karl|Leo|Leopold|Louis|Ludwig|Mahmud|Malcolm|Manuel|Margaret|Margrethe|Mary|Maximilian|Mehmed|Mohammed|Murad|"
    "Napoleon|Nebuchadnezzar|Nicholas|Olaf|Otto|Paul|Pedro|Peter|Philip|Philippe|Pius|Ptolemy|Rama|Rameses|Ramesses|"
    "Ramses|Richard|Robert|Rudolf|Selim|Sigismund|Sixtus|Stephen|Suleiman|Theodosius|Thutmose|Urban|Vladimir|Wilhelm|"
    "William|Xerxes"
)
_TENTHS = (
    "Alfonso|Benedict|Charles|Christian|Clement|Constantine|Frederick|Gregory|Innocent|Leo|Louis|Pius|Ptolemy|Rama"
)
_TITLES = "king|queen|pope|emperor|empress|tsar|czar|kaiser|sultan|pharaoh|princes?s?|duke|count|shah|patriarch"
_GIVEN_NAMES = (
    f"{_RULERS}|Alan|Alfred|Andrew|Anthony|Arthur|Benjamin|Bill|Bob|Brian|Carl|Christopher|Daniel|Davis|Dennis|Donald|"
    "Douglas|Earl|Edwin|Ernest|Eugene|Frank|Franklin|Fred|Gary|Gerald|Gordon|Harry|Harvey|Herbert|Howard|Jack|Jacob|"
    "Jason|Jeffrey|Jim|Joe|Jonathan|Kenneth|Kevin|Larry|Lawrence|Lee|Lewis|Mark|Martin|Matthew|Michael|Oliver|Patrick|"
    "Ralph|Raymond|Roger|Ronald|Roy|Samuel|Scott|Steven|Theodore|Thomas|Timothy|Tom|Walter|Warren|Winston|"
    "mister|doctor|reverend|senator"
)
_NAME = rf"(?!(?i:{FUNCTION_WORDS})\s)[A-ZÀ-Þ][\w'’-]++"
_TITLED = rf"\b(?i:{_TITLES})(?:\s{_NAME}){{1,3}}"
_AFTER_TITLED = _ending(_TITLED)
_AFTER_RULER = _ending(rf"{_TITLED}|\b(?=[A-Z])(?i:{_RULERS})")
_AFTER_NAME_AND_THE = _ending(rf"\b{_NAME}\s(?i:the)")
_AFTER_TENTH = _ending(rf"{_TITLED}|\b(?i:{_TENTHS})")
_SURNAME = r"Ma?c[A-Z]\w+|[A-Z]\w+(?:son|ton|ford|ley|well|berg|stein|ski|ez)|Smith|Jones|Brown|Williams|Miller|Davis"
_AFTER_PERSON = _ending(
    rf"\b(?:(?:(?i:{_GIVEN_NAMES})|[A-Z]\.)(?:\s(?:{_NAME}|[A-Z]\.)){{1,3}}|{_NAME}\s(?:{_SURNAME})),?"
)
_AFTER_TWO_NAMES = _ending(rf"\b{_NAME}\s{_NAME}")
_AFTER_NAME = _ending(rf"\b{_NAME}")
# This matches where "Charles I" opens a clause or follows a word about a reign, unlike in "I told Charles I was ill".
_AFTER_OPENING_RULER = _ending(
    r"""(?:\A\s*|[.!?:;]\s|["“(]|[0-9],?\s|\b(?i:when|while|after|before|until|because|that|under|"""
    rf"(?:reign|death|son|daughter|wife|court|time|execution)s? of)\s)(?:{_NAME}\s)??(?i:{_RULERS})"
)

_FIRST_PERSON = re.compile(r"(?i:['’](?:m|ve|ll|d)|\s(?:am|have|do|don['’]t|think|know|mean|suppose|believe|hope))\b")
_PAST_VERBS = (
    r"\w+ed|was|wasn['’]t|had|did|didn['’]t|could|would|became|began|built|came|chose|fell|fought|found|gave|got|held|"
    "kept|led|left|lost|made|met|rode|sent|spent|took|went|won|wrote"
)
_PAST_VERB = re.compile(rf"\s(?:(?:also|then|later|never|\w+ly)\s)?(?:{_PAST_VERBS})\b", re.IGNORECASE)
_COUNTED_NOUNS = "diabet|error|cancer|tumou?r|trial|stud(?:y|ies)|clinical|exam\\b|drug|school|collagen|hypertension"
_COUNTED_NOUN = re.compile(rf"\s(?:{_COUNTED_NOUNS})|(?:,?\s(?:and|or|to|through)\s|,\s|[-–/])I[IV]", re.IGNORECASE)
# These cannot follow the pronoun "I" when it is the subject of a clause.
_NO_VERB = re.compile(
    r"""['’]s\b|\s*(?:\Z|[,;:!?)"”]|\.(?!\.|\s\.)|\()|\s(?:of|is|has|and|or|in|on|at|to|for|the|we|you|he|who|from)\b"""
    r"|\s(?!always|sometimes|perhaps|afterwards|besides|thus|focus)[a-z]{3,}(?<!s)s\b",  # a verb in the third person
    re.IGNORECASE,
)
_LETTER_IN_WORD = re.compile(r"-[A-Za-z0-9]|\.[A-Za-z]\.")  # X-ray, I-95, V.I.P.
_INITIAL = re.compile(r"\.?\s[A-Z]")
MIDDLE_INITIAL = re.compile(rf"\b(?:{_RULERS})\sI\.(?=\s[A-Z])(?!{NEW_SENTENCE.pattern})")  # James I. Smith
_MEDICAL = re.compile(
    r"[\s-](?:access|antibiotic|bag|catheter|dos[ei]|drip|drug|fluid|infusion|injection|line|medic|pole|push|therap)",
    re.IGNORECASE,
)
_ORDINAL_NOUN = re.compile(
    r"\s(?:Corps|Samuel|Kings|Chronicles|Corinthians|Thessalonians|Timothy|Peter|John|[Cc]entury|[Dd]ynasty)\b"
)


class Reader:
    """Read the Roman numerals of one English text in order, since one numeral can decide how the next is read."""

    def __init__(self, numbers: Numbers, text: str) -> None:
        self._numbers = numbers
        self._enumerated = {letter for letter, item in (("i", "(ii)"), ("v", "(iv)"), ("x", "(ix)")) if item in text}
        self._last_was_regnal = False

    def read(self, numeral: Numeral) -> str | None:
        """Return a numeral in words, or None if its letters are not a numeral in this context."""
        digits = str(numeral.number)
        if numeral.suffix:
            is_ordinal = numeral.suffix in ("th", "nd", "rd") and numeral.letters.isupper() and numeral.number < 40
            return self._numbers.ordinal(digits) if is_ordinal else None
        if _is_regnal(numeral) or (numeral.continues and self._last_was_regnal):
            self._last_was_regnal = True
            return f"the {self._numbers.ordinal(digits)}"
        is_enumerated = numeral.before.endswith("(") and numeral.after.startswith(")")
        if not (_is_cardinal(numeral) or (is_enumerated and numeral.letters in self._enumerated)):
            return None
        self._last_was_regnal = False
        if _AFTER_NAME_AND_THE.search(numeral.before) or _ORDINAL_NOUN.match(numeral.after):
            return self._numbers.ordinal(digits)
        return self._numbers.year(digits) if 1100 <= numeral.number < 2100 else self._numbers.cardinal(digits)


def _is_regnal(numeral: Numeral) -> bool:
    """Tell whether a numeral follows the name of a ruler or of a namesake son, as in "Henry VIII"."""
    if numeral.number >= 40 or numeral.letters.islower():
        return False
    if not _AFTER_RULER.search(numeral.before):
        return (
            1 < numeral.number < 5
            and bool(_AFTER_PERSON.search(numeral.before))
            and not _AFTER_SERIES.search(numeral.before)
        )
    if len(numeral.letters) > 1 or numeral.is_certain:
        return True
    if _FIRST_PERSON.match(numeral.after) or (
        _LETTER_IN_WORD.match(numeral.after) and not _COUNTED_NOUN.match(numeral.after)
    ):
        return False
    is_titled = _AFTER_TITLED.search(numeral.before)
    if _INITIAL.match(numeral.after) and not (is_titled or NEW_SENTENCE.match(numeral.after.removeprefix("."))):
        return False  # James I. Smith
    if numeral.letters != "I":
        return numeral.letters == "V" or bool(_AFTER_TENTH.search(numeral.before))
    if _NO_VERB.match(numeral.after):
        return True
    return bool(is_titled or (_AFTER_OPENING_RULER.search(numeral.before) and _PAST_VERB.match(numeral.after)))


def _is_cardinal(numeral: Numeral) -> bool:
    """Tell whether letters are a Roman numeral that counts something, as in "Chapter IV"."""
    if numeral.is_certain or numeral.continues:
        return True
    if numeral.letters in ("I", "i"):
        return _is_first_of_series(numeral)
    if (
        len(numeral.letters) == 1
        and _LETTER_IN_WORD.match(numeral.after)
        and not re.match(r"-[IVXivx]+\b", numeral.after)
    ):
        return False
    if _AFTER_LONG_SERIES.search(numeral.before):
        return numeral.letters not in ("c", "l", "D", "M") and numeral.number < 200
    if numeral.number >= 40:
        return bool(re.fullmatch("XL|XC|L[IVX]+", numeral.letters) and _AFTER_PART_OF_A_BOOK.search(numeral.before))
    if len(numeral.letters) > 1 and _AFTER_RULER.search(numeral.before.removesuffix("the ")):  # Henry the IV
        return numeral.letters.isupper()
    if series := _AFTER_SERIES.search(numeral.before):
        return (
            len(numeral.letters) > 1
            or series[0][0].isupper()
            or series[1] in ("act", "scene", "book", "volume", "part")
        )
    if len(numeral.letters) == 1:  # Grand Theft Auto V, but not Anna Maria V. Smith
        return (
            numeral.letters == "V"
            and bool(_AFTER_TWO_NAMES.search(numeral.before))
            and not _INITIAL.match(numeral.after)
        )
    if re.fullmatch(r"\W*", numeral.before) and re.match(r"[.)]|\s*\Z", numeral.after):  # a heading or an item
        return numeral.letters != "XXX" or numeral.after.startswith(".")
    if numeral.letters.islower():
        return numeral.after.startswith(")")
    return numeral.letters != "XXX" and bool(_AFTER_NAME.search(numeral.before)) and not _MEDICAL.match(numeral.after)


def _is_first_of_series(numeral: Numeral) -> bool:
    """Tell whether "I" is the numeral, as in "Part I", and not the pronoun, as in "the part I played"."""
    if re.match(r"(?:\s(?:and|or)\s|[-–])(?:II|ii)", numeral.after):
        return True
    series = _AFTER_SERIES.search(numeral.before)
    if not series or _FIRST_PERSON.match(numeral.after):
        return False
    if series[1].lower() in ("world war", "vatican") or _COUNTED_NOUN.match(numeral.after):
        return True
    if _AFTER_DETERMINER.search(numeral.before):
        return series[0][0].isupper() and bool(_NO_VERB.match(numeral.after))
    if series[1] in ("Mark", "Rocky"):  # They are also people.
        return bool(_NO_VERB.match(numeral.after))
    return series[0][0].isupper() or bool(_NO_VERB.match(numeral.after))
