"""Split a text into a script: the pieces that a model generates in one call each, and the pauses between them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dstts.text import pauses, spoken
from dstts.text.lexicon import Lexicon
from dstts.text.markup import without_markdown
from dstts.text.pauses import Pause
from dstts.text.sentences import TAGS, UNSPACED_LETTERS, continues, sentences_of, shorten
from dstts.text.structure import Block, blocks

# The time and memory to generate a piece grow with its audio. This many letters take about 20 s to say.
LONGEST_SPOKEN = 300
_LETTERS_FOR_A_DIGIT = 6  # for a language whose digits only the phonemizer spells out
_LETTERS_FOR_A_SYLLABLE = 3
_SYLLABLE = re.compile(f"[{UNSPACED_LETTERS}\uac00-\ud7a3]")
_LONG_NUMBER = re.compile("[0-9]{16,}")  # It is read digit by digit.

Script = list[str | Pause]  # No two pauses follow each other.


@dataclass(frozen=True)
class ScriptWriter:
    """Split texts into sentences that are short enough for a model, and choose the pauses between them."""

    language: str
    lexicon: Lexicon
    longest_written: int  # characters
    longest_spoken: int = LONGEST_SPOKEN
    is_document: bool = False  # A document's Markdown is removed even for a model that reads text as written.

    def script(self, text: str) -> Script:
        script: Script = []
        after_heading = False
        for block in blocks(pauses.without_ssml_root(text)):
            if not after_heading:  # A subtitle follows its title as closely as a paragraph would.
                _append(script, block.before)
            for item in (*self._items(block), block.after):
                _append(script, item)
            after_heading = block.is_heading
        return script

    def _items(self, block: Block) -> Iterator[str | Pause]:
        """Yield the pieces of text in one block, such as a paragraph, and the pauses between them."""
        number = block.number
        for part in pauses.split_at_tags(block.text):
            if isinstance(part, Pause):
                yield part
                continue
            text = without_markdown(part) if self.is_document else part
            sentences = sentences_of(self.lexicon.apply(text, self.language), self.language)
            if number:
                sentences[:1] = [" ".join([number, *sentences[:1]])]
                number = ""
            pieces = [piece for sentence in sentences for piece in self._pieces(sentence)]
            for index, piece in enumerate(pieces):
                if index:
                    yield pauses.CLAUSE if continues(pieces[index - 1], piece) else pauses.SENTENCE
                yield piece

    def _pieces(self, sentence: str) -> list[str]:
        """Split a sentence into pieces that are short enough for the model, both as written and as spoken."""
        # Splitting a long digit string could leave a short remainder, which would be read as one large number.
        if _LONG_NUMBER.search(sentence) and self._is_too_long(sentence):
            sentence = _LONG_NUMBER.sub(lambda number: " ".join(number[0]), sentence)
        return [piece for each in shorten(sentence, self.longest_written) for piece in self._bounded(each)]

    def _is_too_long(self, sentence: str) -> bool:
        return len(sentence) > self.longest_written or self._spoken_length(sentence) > self.longest_spoken

    def _bounded(self, piece: str) -> list[str]:
        """Split a sentence or fragment further if it becomes too long for the model when its numbers are spelt out."""
        length = self._spoken_length(piece)
        if length <= self.longest_spoken:
            return [piece]
        parts = shorten(piece, max(1, len(piece) * self.longest_spoken // length))
        if len(parts) == 1:
            return parts
        return [each for part in parts for each in self._bounded(part)]

    def _spoken_length(self, piece: str) -> int:
        words = spoken(piece, self.language)
        digits = sum(map(str.isdigit, words))
        syllables = len(_SYLLABLE.findall(words))
        return len(words) + (_LETTERS_FOR_A_DIGIT - 1) * digits + (_LETTERS_FOR_A_SYLLABLE - 1) * syllables


def pieces_of(script: Script) -> list[str]:
    """Return the sentences and sentence fragments that a text was split into, without the pauses between them."""
    return [item for item in script if isinstance(item, str)]


def merged(first: Pause, second: Pause) -> Pause:
    """Merge two consecutive pauses. Pause tags add up, and they replace the pauses that punctuation implies."""
    if first.tagged and second.tagged:
        return Pause(first.seconds + second.seconds, tagged=True)
    return max(first, second, key=lambda pause: (pause.tagged, pause.seconds))


def _append(script: Script, item: str | Pause) -> None:
    """Append a piece of text or a pause to a script, and merge a pause with one directly before it.

    A lone tag such as <laugh> would generate noise, so it joins the piece before it.
    """
    last = next((index for index in reversed(range(len(script))) if isinstance(script[index], str)), None)
    if isinstance(item, Pause) and script and isinstance(script[-1], Pause):
        script[-1] = merged(script[-1], item)
    elif isinstance(item, str) and last is not None and TAGS.fullmatch(item) and len(script[last]) < LONGEST_SPOKEN:
        script[last] = f"{script[last]} {item}"
    else:
        script.append(item)
