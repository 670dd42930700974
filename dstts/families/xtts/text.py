"""Tokenize text for XTTS's training and synthesis, and learn or extend its byte-pair encoding (BPE) vocabulary."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from importlib import metadata
from itertools import pairwise

import torch
import xxhash
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor

from dstts.api import UserError
from dstts.api import text as front_end
from dstts.api.text import first_line
from dstts.families.xtts.normalisation import language_tag, normalise

# Raise this cache version when a change here or in normalisation.py gives any text different tokens.
TOKENS_VERSION = 1
TOKENIZER = "tokenizer.json"
LONGEST_SENTENCE = 250  # This is in characters.

SPECIAL = ("[STOP]", "[UNK]", "[SPACE]", "[START]")
STOP, UNKNOWN, SPACE, START = SPECIAL
_SIMPLER_MARKS = {
    "\u2019": "'",
    "\u2018": "'",
    "\u2013": ",",
    "\u2014": ",",
    "\u2026": ".",
    ";": ",",
    ":": ",",
    "!": ".",
}
_LIBRARIES = ("tokenizers", "pypinyin", "cutlet", "fugashi", "unidic-lite", "ko-speech-tools")
_FIRST_SYMBOL = 0x20000  # From here on, there are plenty of code points, and none is white space.
_VOCABULARY_TENSORS = ("text_embedding.weight", "text_head.weight", "text_head.bias")

Texts = Iterable[tuple[str, str]]  # (text, language)


class TextTokenizer:
    """Normalise text and encode it with XTTS's byte-pair encoding, which is loaded from a serialised tokenizer."""

    def __init__(self, serialised: bytes) -> None:
        self._serialised = serialised
        try:
            self._tokenizer = Tokenizer.from_buffer(serialised)
        except Exception as error:  # The tokenizers library raises nothing more specific.
            raise UserError(f"the model's vocabulary is damaged: {first_line(error)}.") from error
        self.ids: dict[str, int] = self._tokenizer.get_vocab()
        if missing := [token for token in SPECIAL if token not in self.ids]:
            raise UserError(f"the model's vocabulary is not XTTS's: it lacks {missing[0]}.")
        self.start = self.ids[START]
        self.stop = self.ids[STOP]
        self.unknown_id = self.ids[UNKNOWN]
        self.size = max(self.ids.values()) + 1  # Some vocabularies skip ids.
        added = (token.content for token in self._tokenizer.get_added_tokens_decoder().values())
        self.languages = [tag[1:-1] for tag in added if tag not in SPECIAL and tag[0] + tag[-1] == "[]"]

    @cached_property
    def version(self) -> str:
        """Return a hash of the vocabulary, code and libraries, which changes whenever a text's tokens might change."""
        code = f"{TOKENS_VERSION} {front_end.version()} {[_installed_version(name) for name in _LIBRARIES]}"
        return xxhash.xxh3_128_hexdigest(self._serialised + code.encode())

    def read(self, text: str, language: str) -> str:
        """Normalise a text, and simplify or drop the punctuation marks that the vocabulary has no token for."""

        def known(character: str) -> str:
            if character in self.ids or unicodedata.category(character)[0] in "LMN":
                return character
            simpler = _SIMPLER_MARKS.get(character, " ")
            if simpler in self.ids:
                return simpler
            return "" if "'" in (character, simpler) else " "

        normalised = normalise(text, language)
        if set(normalised) - {" "} <= self.ids.keys():
            return normalised
        return re.sub(" (?=[.,;:!?])", "", " ".join("".join(map(known, normalised)).split()))

    def unknown(self, text: str, language: str) -> list[str]:
        """Return the letters and digits in a text that the vocabulary has no token for."""
        return self.lacks(self.read(text, language))

    def lacks(self, normalised: str) -> list[str]:
        return sorted(character for character in set(normalised) - {" "} if character not in self.ids)

    def encode(self, text: str, language: str) -> list[int]:
        """Return the token ids of the language tag followed by the text, without a start or stop token."""
        return self._tagged(self.read(text, language), language)

    def encode_known(self, text: str, language: str) -> list[int]:
        """Encode a text without the characters that the vocabulary lacks. Return [] if no letter or digit is left."""
        normalised = self.read(text, language)
        if not self.has_sound(normalised):
            return []
        return [token for token in self._tagged(normalised, language) if token != self.unknown_id]

    def has_sound(self, normalised: str) -> bool:
        return any(each.isalnum() and each in self.ids for each in normalised)

    def _tagged(self, normalised: str, language: str) -> list[int]:
        return self.pieces(f"[{language_tag(language)}]{normalised.replace(' ', SPACE)}")

    def pieces(self, text: str) -> list[int]:
        """Return the token ids of a string exactly as given, without normalising it or adding a language tag."""
        return list(self._tokenizer.encode(text).ids)


def _installed_version(library: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=library)), None)


def learn_tokenizer(texts: Texts, languages: Sequence[str], size: int) -> bytes:
    """Train a byte-pair encoding with XTTS's special tokens on the texts, and return it serialised."""
    special = [*SPECIAL, *(f"[{language}]" for language in languages)]
    tokenizer = _train((normalise(*text) for text in texts), size, pre_tokenizers.Whitespace(), special)
    needed = tokenizer.get_vocab_size()
    if needed > size:
        raise UserError(f"the characters of the texts need {needed} tokens. Raise model.gpt.text_tokens from {size}.")
    return tokenizer.to_str().encode()


def _train(
    lines: Iterable[str], size: int, splitter: pre_tokenizers.PreTokenizer, special: Sequence[str] = ()
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=2, special_tokens=list(special), show_progress=False)
    tokenizer.train_from_iterator(lines, trainer)
    return tokenizer


def extend_tokenizer(serialised: bytes, first_id: int, texts: Texts, max_merges: int) -> bytes:
    """Extend a tokenizer with a tag, the missing characters and new merges for each language that it lacks.

    Existing tokens keep their ids, and the given texts in known languages keep their tokens. New ids begin at
    `first_id`.
    """
    old = TextTokenizer(serialised)
    spec = json.loads(serialised)
    new_words: Counter[str] = Counter()
    old_words = set()
    new_tags = set()
    splitter = pre_tokenizers.Whitespace()
    for text, language in texts:
        words = [word for word, _ in splitter.pre_tokenize_str(normalise(text, language))]
        if language_tag(language) in old.languages:
            old_words.update(words)
        else:
            new_words.update(words)
            new_tags.add(f"[{language_tag(language)}]")
    if not new_tags:
        return serialised

    ids = spec["model"]["vocab"]
    ids |= old.ids
    first_free = first_id - len(ids)

    def add(token: str) -> int:
        return int(ids.setdefault(token, first_free + len(ids)))

    for tag in sorted(new_tags):
        spec["added_tokens"].append(spec["added_tokens"][0] | {"id": add(tag), "content": tag})
    for character in sorted(set("".join(new_words))):
        add(character)
    as_text = any(isinstance(merge, str) for merge in spec["model"]["merges"])  # Older files store merges as strings.
    for left, right in _further_merges(TextTokenizer(json.dumps(spec).encode()), new_words, old_words, max_merges):
        add(left + right)
        spec["model"]["merges"].append(f"{left} {right}" if as_text else [left, right])
    return json.dumps(spec, ensure_ascii=False).encode()


def _further_merges(
    tokenizer: TextTokenizer, words: Counter[str], protected_words: Iterable[str], max_merges: int
) -> list[tuple[str, str]]:
    """Learn more byte-pair merges on top of an existing vocabulary, by treating each existing token as one symbol."""

    def symbols(word: str) -> str:
        return "".join(chr(_FIRST_SYMBOL + index) for index in tokenizer.pieces(word))

    spelt = {symbols(word): count for word, count in words.items()}
    lines = (" ".join([word] * count) for word, count in spelt.items())
    learnt = _train(lines, len(set("".join(spelt))) + max_merges, pre_tokenizers.WhitespaceSplit())
    forbidden = {pair for word in protected_words for pair in pairwise(symbols(word))}

    tokens = {chr(_FIRST_SYMBOL + index): token for token, index in tokenizer.ids.items()}
    taken = set(tokenizer.ids)
    merges = []
    for left, right in json.loads(learnt.to_str())["model"]["merges"]:
        if left in tokens and right in tokens and (left, right) not in forbidden:
            token = tokens[left] + tokens[right]
            if token not in taken:
                taken.add(token)
                tokens[left + right] = token
                merges.append((tokens[left], tokens[right]))
    return merges


def grow_embeddings(gpt: Mapping[str, Tensor], old: TextTokenizer, new: TextTokenizer) -> dict[str, Tensor]:
    """Return the GPT's tensors with a row for each new token in the text embedding, the output head and its bias.

    A new row starts as the mean of the existing tokens that it resembles: its pieces, its letter without accents, or
    the other languages' tags. If it resembles none, it is drawn with the mean and deviation of the existing rows.
    """
    rows = len(gpt[_VOCABULARY_TENSORS[0]])
    added = sorted((index, token) for token, index in new.ids.items() if index >= rows)
    tags = [old.ids[f"[{language}]"] for language in old.languages]
    relatives = [
        tags if token[1:-1] in new.languages and token[0] == "[" else _relatives(token, old) for _, token in added
    ]
    grown = dict(gpt)
    generator = torch.Generator().manual_seed(0)
    for name in _VOCABULARY_TENSORS if added else ():
        matrix = gpt[name].float()
        mean = matrix.mean(0)
        std = matrix.std(0)
        new_rows = [
            matrix[ids].mean(0) if ids else mean + std * torch.randn(mean.shape, generator=generator)
            for ids in relatives
        ]
        grown[name] = torch.cat([matrix, torch.stack(new_rows)])
    return grown


def _relatives(token: str, old: TextTokenizer) -> list[int]:
    plain = "".join(c if c in old.ids else unicodedata.normalize("NFKD", c)[0] for c in token)
    pieces = old.pieces(plain)
    return [] if old.unknown_id in pieces else pieces
