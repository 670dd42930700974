"""From text to tokens. Training and synthesis both go through here."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from num2words import num2words
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from dstts.errors import UserError

STOP, UNKNOWN, SPACE, START = "[STOP]", "[UNK]", "[SPACE]", "[START]"


def normalise(text: str, language: str) -> str:
    """Lower case, without double quotes, and with whole numbers in words."""

    def in_words(number: re.Match[str]) -> str:
        try:
            return num2words(int(number[0]), lang=language)
        except (NotImplementedError, OverflowError):  # The digits stay, as tokens or as reported unknown characters.
            return number[0]

    text = unicodedata.normalize("NFC", text).replace('"', "")
    return " ".join(re.sub(r"\b[0-9]{1,15}\b", in_words, text).lower().split())


class TextTokenizer:
    def __init__(self, serialised: str) -> None:
        self._tokenizer = Tokenizer.from_str(serialised)
        self._ids: dict[str, int] = self._tokenizer.get_vocab()
        self.start, self.stop = self._ids[START], self._ids[STOP]
        tags = (token.content for token in self._tokenizer.get_added_tokens_decoder().values())
        self.languages = [tag[1:-1] for tag in tags if tag not in (STOP, UNKNOWN, SPACE, START)]

    def unknown(self, text: str, language: str) -> list[str]:
        """The characters that have no token."""
        return sorted({character for character in normalise(text, language) if character not in self._ids} - {" "})

    def encode(self, text: str, language: str) -> list[int]:
        """The language's tag, then the text without its unknown characters. No start or stop token."""
        known = "".join(c if c in self._ids else " " for c in normalise(text, language))
        return list(self._tokenizer.encode(f"[{language}]{SPACE.join(known.split())}").ids)


def learn_tokenizer(texts: Iterable[tuple[str, str]], languages: Sequence[str], size: int) -> str:
    """A byte-pair encoding in XTTS's form, from (text, language) pairs."""
    tokenizer = Tokenizer(models.BPE(unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    special = [STOP, UNKNOWN, SPACE, START, *(f"[{language}]" for language in languages)]
    trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=2, special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator((normalise(text, language) for text, language in texts), trainer)
    if (needed := tokenizer.get_vocab_size()) > size:
        raise UserError(f"the characters of the texts need {needed} tokens. Raise model.gpt.text_tokens from {size}.")
    return str(tokenizer.to_str())
