"""Choose the pronunciation of an English heteronym, such as "lead", from nearby words or from its part of speech.

The part-of-speech tagger was trained on web text, and is weakest on the short commands that people try first. So it is
overruled wherever the neighbouring words settle the part of speech.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

_DETERMINERS = "a|an|the|my|your|his|its|our|their|every|another|no|whose"
_PREPOSITIONS = "of|in|on|at|for|with|by|from|into|without|under|during"
_SUBJECTS = "i|you|we|they|he|she|who"
_OBJECTS = "me|him|her|it|us|them|\\w+sel(?:f|ves)"
_MODALS = r"can|cannot|could|will|would|shall|should|may|might|must|do|does|did|let's|please|\w+'ll"
_NEGATED_MODALS = "(?:ca|could|wo|would|sha|should|must|do|does|did|need)n't"
_BE = r"am|is|are|was|were|be|been|being|(?:is|are|was|were)n't|\w+'(?:m|re)|(?:it|he|she|that)'s"
_HAVE = r"(?:have|has|had)(?:n't)?|having|\w+'ve"
_ADVERBS = r"(?: (?:not|never|ever|also|just|always|already|often|still|even|all|both|then|once|now|only|\w{3,}ly))*"
_START = r"(?:^|[.!?;:“—] )"
_QUESTION = (
    rf"{_START}(?:(?:what|why|when|where|how) )?(?:do|does|did|can|could|will|would|should)"  # Its subject follows.
)
_NUMBER = r"one|two|three|four|five|six|seven|eight|nine|ten|twelve|\w+teen|\w+ty(?:-\w+)?|hundred|thousand"
_BEFORE_VERB = ("NNS", "NNP", "WDT", "TO")  # These tag subjects that seldom modify a noun, and the word "to".


def _near(words: str) -> str:
    return rf"\b(?:{words})(?:e?s)?\b"


# For each word, the first pattern that is found gives the lexicon's key. `_` stands for the word itself.
_SENSES = {
    "lead": [
        (rf"\b(?:to|{_SUBJECTS}|{_MODALS}|{_NEGATED_MODALS}) _ (?!pipe|paint)|_ (?:to|{_DETERMINERS}) ", "DEFAULT"),
        (
            r"_ (?:pipe|paint|poison|pencil|weight|bullet|shot|ball|ore|mine|acid|oxide|level|exposure|content"
            r"|crystal|glass|soldier|roof|lin[ei]|shield|solder|dust|contamin|batter|free|based|apron|sinker"
            r"|coffin|casket|box|sheet|plate|seal|slug|pellet|bars?\b|ingot|gutter|tank|foil|smelt|fume|flashing|keel)",
            "METAL",
        ),
        (
            r"\b(?:of|like|heavy as|molten|pencil|solid|red|with|contain(?:s|ed|ing)?) _(?! [a-z]+(?:er|or|ist)s?\b)",
            "METAL",
        ),
        (rf"{_START}_ (?:is|was|has|can) |\b(?:for|has|in|is|are) _ (?:in |[^a-z])|the _ out", "METAL"),
        (r"\b(?:the|a|\w+-point|early) _", "DEFAULT"),
        (_near("metal|zinc|copper|tin|iron|mercury|arsenic|gold|silver|toxic|poisonous|heavy|heavier|pencil"), "METAL"),
    ],
    "tear tears": [
        (r"_ (?:gas|duct|drop|stain|of (?:joy|laughter))|\b(?:in|into|to|with|of) _ [^a-z]", "DEFAULT"),
        (
            r"wear and _|_ (?:apart|open|off|out|easily)\b|\b(?:muscle|ligament|acl|meniscus|cuff|tendon|partial) _",
            "VERB",
        ),
        (r"_ in (?!\w+ (?:\w+ )?(?:eye|voice))(?:the|my|your|his|her|its|our|their|an?|it)\b", "VERB"),
        (rf"{_near('mend|mended|sew|sewed|patch|patched|repair|repaired|fix|fixed|stitch|stitched')} \w+ _", "VERB"),
    ],
    "bow bows": [
        (r"_ (?:tie|and arrows?|string)|\b(?:tie|tied|tying) .*_", "DEFAULT"),
        (r"\b(?:take|takes|took|taken|taking|made|gave) an? (?:\w+ )?_(?! from)", "VERB"),
        (
            r"\b(?:deep|low|slight|polite|stiff|final|courtly|graceful|formal|sweeping|port|starboard) _|^with a _ ,",
            "VERB",
        ),
        (_near("arrow|archer|violin|cello|fiddle|ribbon|hair|quiver"), "DEFAULT"),
        (
            r"\b(?:red|blue|pink|white|black|silk|satin|velvet|big|wooden|long|hunting|curved|knotted|strung) _",
            "DEFAULT",
        ),
        (r"\bwith an? (?:\w+ ){1,2}_|\b(?:an?|his|her) \w+(?:ous|ful|ant|ent|ic|ial|ing|ly) _", "VERB"),
        (
            _near("ship|boat|stern|vessel|deck|hull|canoe|yacht|wave|anchor|torpedo|sink|curtsey|audience|applause"),
            "VERB",
        ),
    ],
    "bass": [
        (_near("fish|fishing|fisherman|caught|catch|lake|river|pond|sea|striped|largemouth|trout|grilled"), "DEFAULT"),
        ("", "ADJ"),
    ],
    "row": [
        (r"\bin a _|_ of\b", "DEFAULT"),
        (r"\b(?:blazing|furious|terrible|awful|bitter|huge|family|diplomatic|political) _", "QUARREL"),
        (r"\b(?:had|have|having|has) an? (?:\w+ )?_|\ba _ (?:with|about|over|broke|erupted)\b", "QUARREL"),
    ],
    "close": [
        (r"\b(?:to a|at the|the) _ (?:of\b|[^a-z])(?<!to the _ [^a-z])|\bto a _", "NOUN"),
        (rf"\b(?:{_BE}|so|too|very|how|as|quite|came|come|stay|stood|get|got|up){_ADVERBS} _", "DEFAULT"),
        (rf"{_START}_ (?:to|by|behind|beside|enough)\b", "DEFAULT"),
        (r"\b(?:shops?|stores?|doors?|banks?|gates?|markets?|offices?|schools?|eyes) _ (?!to\b|by\b)", "VERB"),
    ],
    "that that's that'll": [(rf"{_START}_ (?!(?:{_SUBJECTS}|{_DETERMINERS}) )|_ [.!?]", "DT")],
    "affect affects": [("", "VERB")],
    "upset upsetting": [(rf"\b(?:{_DETERMINERS}|major|big|huge) _(?! stomach)", "NOUN"), ("", "ADJ")],
    "crooked dogged jagged ragged": [(rf"_ (?:{_DETERMINERS}|{_OBJECTS}|by)\b", "VERB"), ("", "JJ")],
    "closer": [("", "DEFAULT")],
    "live": [
        (rf"\b(?:{_BE}|go|goes|going|went|gone|broadcast|stream(?:ed|ing)?|play(?:ed|ing)|perform\w*) _", "DEFAULT"),
        (rf"\b(?:watch\w*|see|saw|seen|hear|heard) (?:{_OBJECTS}) _|{_START}_ from\b", "DEFAULT"),
        (r"\blong _|\blet _|_ (?:in|here|there|alone|together|nearby|near|without|forever|happily|longer)\b", "VERB"),
        (r"_ (?:music|show|concert|perform|broadcast|stream|band|album|wire|audience|tele|tv|chat|agent)", "DEFAULT"),
    ],
    "lives": [
        (
            rf"(?:\b(?:{_DETERMINERS}|{_PREPOSITIONS}|{_NUMBER}|many|human|own|daily|whole|sav\w+|lost)|'s|s') _",
            "DEFAULT",
        ),
        (r"_ (?:in|on|at|with|near|nearby|here|there|alone|next|and works)\b|\b(?:now|still|currently) _", "VERB"),
    ],
    "wind winds": [
        (r"\b(?:strong\w*|storm|high|north|south|east|west|trade|\w+-force) _|_ (?:power|speed|farm|turbine)", "NOUN"),
        (rf"\b(?:{_DETERMINERS}) (?:road|path|river|trail|stream)s? _", "VERB"),
        (r"(?<!the )_ (?:up|down|(?:its|their) way)\b(?! to| from)", "VERB"),
    ],
    "wound": [
        (rf"\b(?:to|{_MODALS}|{_NEGATED_MODALS}|{_DETERMINERS}){_ADVERBS} _", "DEFAULT"),
        (rf"_ (?:up|down|a?round|through|past|along|tight\w*|{_DETERMINERS}|her|it)\b", "VBD"),
        (rf"\b(?:{_SUBJECTS}|{_BE}|{_HAVE}|tightly|loosely|hand){_ADVERBS} _", "VBD"),
        ("", "DEFAULT"),
    ],
    "used": [
        (
            rf"\b(?:{_BE}|g[eo]t\w*|grew|grown|became){_ADVERBS} _ to (?:\w+ing|{_DETERMINERS}|{_OBJECTS})\b",
            "VBD",
        ),
        (r"\b(?:am|\w+'m|\w+'re|get|gets|got|getting|so|quite)(?: not)? _ to\b|_ to (?:this|that|such|[^a-z])", "VBD"),
        (rf"\b(?:{_BE}){_ADVERBS} _|, _", "DEFAULT"),
        (r"_ to\b", "VBD"),
        ("", "DEFAULT"),
    ],
    "use": [(r"\b(?:did|didn't) (?:\w+ )?_ to\b|\b(?:what|any|much|make|makes|made|making|put to) _", "NOUN")],
    "minute": [
        (rf"\b(?:{_NUMBER}|last|per) _", "DEFAULT"),
        (r"\b(?:so|very|most|too|extremely|are|were|of|with|some) _", "ADJ"),
        (r"_ (?:detail|amount|quantit|particle|trace|differ|change|fraction|crack|organism|exam|speck|variat)", "ADJ"),
        ("", "DEFAULT"),
    ],
    "content": [
        (rf"\b(?:{_BE}|feel|feels|felt|seem|seems|seemed|looked|quite|not|so|very|heart's){_ADVERBS} _", "DEFAULT"),
        (r"_ (?:with|\w+sel(?:f|ves))\b|\b(?:happy|calm|warm) and _", "DEFAULT"),
        ("", "NOUN"),
    ],
    "aged blessed learned": [
        (r"\b(?:an?|the|my|his|her|their|very|most) _ (?!cheese|wine|beef)[a-z]", "ADJ"),
        ("", "DEFAULT"),
    ],
    "dove": [(rf"\b(?:{_DETERMINERS}|white) _", "DEFAULT"), (r"_ (?:into|in|off|under|for|down|head\w+)\b", "VERB")],
    "invalid": [(r"\b(?:an|the) _ (?:[^a-z]|who\b|for\b|in\b|was\b)", "NOUN"), ("", "DEFAULT")],
    "resume resumes": [(rf"\b(?:{_DETERMINERS}|her) _", "NOUN")],
    "polish": [(rf"{_START}_ (?:{_DETERMINERS}|{_OBJECTS})\b", "VERB"), ("", "DEFAULT")],
}
_SENSES_BY_WORD = {word: senses for words, senses in _SENSES.items() for word in words.split()}


class Context(NamedTuple):
    """Hold a word and its neighbours in lower case, with their Penn Treebank part-of-speech tags."""

    words: Sequence[str]
    tags: Sequence[str]
    position: int

    def word(self, offset: int = 0) -> str:
        index = self.position + offset
        return self.words[index] if 0 <= index < len(self.words) else ""

    def tag(self, offset: int = 0) -> str:
        return self.tags[self.position + offset] if self.word(offset) else ""

    def has(self, pattern: str) -> bool:
        """Tell whether a regex matches the words around a heteronym, joined by spaces, with `_` for the heteronym."""
        words = [*self.words[: self.position], "_", *self.words[self.position + 1 :], "."]
        return bool(re.search(pattern, " ".join(words)))

    def follows_plural(self) -> bool:
        """Tell whether the previous word is a plural noun, even at a sentence's start, where the tagger often errs."""
        looks_plural = self.has(rf"{_START}(?!does|always|perhaps)(?:\w+[^\Wsuia]s|children|people|men|women) _")
        return self.tag(-1) == "NNS" or looks_plural

    def is_article(self) -> bool:
        """Tell whether "A" is the article, and not the letter as in "plan A failed"."""
        return self.has(rf"(?:{_START}|[,(] )_ (?!(?:is|and|or|to|was|[b-z]) )")


def choose(context: Context) -> str:
    """Return the key, such as a part-of-speech tag, under which the lexicon lists a heteronym's right pronunciation."""
    if context.word() in ("read", "reread"):
        return "VBD" if _is_past(context) else "DEFAULT"
    for pattern, key in _SENSES_BY_WORD.get(context.word(), ()):
        if context.has(pattern):
            return key
    key = _word_class(context)
    if context.word() == "close" and not key.startswith("V"):  # The noun is rare, and has been ruled out.
        return "DEFAULT"
    return key


def _word_class(context: Context) -> str:
    """Return a word's part-of-speech tag, and correct the tagger if the neighbours show whether it is a verb."""
    tag = context.tag()
    if context.has(rf"\b(?:{_DETERMINERS}|{_PREPOSITIONS}) _") or (context.tag(-1) == "JJ" and context.tag(1) != "DT"):
        return "JJ" if tag.startswith("VB") else tag
    follows_modal = context.has(rf"\b(?:{_MODALS}|{_NEGATED_MODALS}){_ADVERBS} _") and not context.has(f"{_QUESTION} _")
    if follows_modal or context.has(rf"\b(?:i|we|they|he|she|who){_ADVERBS} _"):
        return "VERB"
    if context.has(r"_ (?:of|is|was|are|were|has) ") and not context.has(r"\b(?:to|you) _"):
        return "NN"
    has_object = context.has(rf"_ (?:{_DETERMINERS}|{_OBJECTS}|this|these|those)\b(?<!every)")
    if has_object and (
        context.has(rf"(?:{_START}|\b(?:to|and|or|then|you|not) |, )_") or context.tag(-1) in _BEFORE_VERB
    ):
        return "VERB"
    if context.has(r"\b(?:(?:want|need|ha[vs]|had|how|able|going|tr[yi]|like|began|decided|ought|used)\w*|not) to _"):
        return "VERB"
    has_verb = any(each.startswith(("VB", "MD")) for each in context.tags[1:])
    if context.follows_plural() and context.word(1).isalpha() and not has_verb:
        return "VERB"
    if context.word(-1) == "to" and context.tag(1).startswith(("NN", "JJ")) and tag == "NN":
        return "VERB"
    return tag


def _is_past(context: Context) -> bool:
    """Tell from the words around "read" whether it is a past form, which is pronounced "red"."""
    in_past_tense = "VBD" in [*context.tags[: context.position], *context.tags[context.position + 1 :]]
    subject = rf"(?: (?:{_SUBJECTS}|it|anyone|anybody|(?:{_DETERMINERS}) \w+))?"
    if context.has(rf"\b(?:to|{_MODALS}|{_NEGATED_MODALS}|rather|better|let|lets|make|made|help){subject}{_ADVERBS} _"):
        return False
    if context.has(rf"{_QUESTION} \w+ _|'d _ .*\bif\b"):
        return False
    if context.has(rf"\b(?:{_HAVE}){subject}{_ADVERBS} _|\b(?:{_BE}|well|get|gets|got|as|\w+'s){_ADVERBS} _"):
        return True
    if context.has(rf"{_START}(?:(?:now|then|just|first|so) (?:, )?)?_|\b(?:an?|good|great|easy|quick|me|him|us) _"):
        return False
    if context.has(rf"\b(?:he|she|it){_ADVERBS} _|\b(?:yesterday|ago|last|already|once|earlier|recently)\b"):
        return True
    if context.has(r"\b(?:every|usually|often|always|daily|sometimes|nowadays|tomorrow)\b"):
        return in_past_tense
    if context.word(-1) in ("and", "or", "then", ","):  # It shares the tense of the verb before it.
        earlier = [tag for tag in context.tags[: context.position] if tag.startswith("VB") and tag != "VBG"]
        return bool(earlier) and earlier[-1] in ("VBD", "VBN")
    if context.has(rf"\b(?:i|we|they|you){_ADVERBS} _") or context.follows_plural():
        if in_past_tense or context.has(r"\b(?:if|when|as|while|before|after|once) you _"):
            return in_past_tense
        return context.has(r"_ (?:the|your|his|her|my|their|it|that|this|about|in|somewhere|an?(?! lot))\b")
    return True
