"""From text to tokens, for training and synthesis alike. Also learning a vocabulary, and growing one."""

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

# Raise it when a change here or in normalisation.py gives any text other tokens. Cached ones are then made anew.
TOKENS_VERSION = 1
TOKENIZER = "tokenizer.json"
LONGEST_SENTENCE = 250  # in characters

STOP, UNKNOWN, SPACE, START = SPECIAL = "[STOP]", "[UNK]", "[SPACE]", "[START]"
_PLAINER = {"\u2019": "'", "\u2018": "'", "\u2013": ",", "\u2014": ",", "\u2026": ".", ";": ",", ":": ",", "!": "."}
_LIBRARIES = ("tokenizers", "pypinyin", "cutlet", "fugashi", "unidic-lite", "ko-speech-tools")
_FIRST_SYMBOL = 0x20000  # From here on, code points are plenty and none is white space.
_TABLES = ("text_embedding.weight", "text_head.weight", "text_head.bias")

Texts = Iterable[tuple[str, str]]  # (text, language)


class TextTokenizer:
    def __init__(self, serialised: bytes) -> None:
        self._serialised = serialised
        try:
            self._tokenizer = Tokenizer.from_buffer(serialised)
        except Exception as error:  # tokenizers raises nothing more specific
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
        """Changes whenever the tokens of a text might."""
        code = f"{TOKENS_VERSION} {front_end.version()} {[_installed_version(name) for name in _LIBRARIES]}"
        return xxhash.xxh3_128_hexdigest(self._serialised + code.encode())

    def read(self, text: str, language: str) -> str:
        """Normalised. A mark without a token gives way to a plainer one, or is dropped."""

        def known(character: str) -> str:
            if character in self.ids or unicodedata.category(character)[0] in "LMN":
                return character
            plainer = _PLAINER.get(character, " ")
            if plainer in self.ids:
                return plainer
            return "" if "'" in (character, plainer) else " "

        normalised = normalise(text, language)
        if set(normalised) - {" "} <= self.ids.keys():
            return normalised
        return re.sub(" (?=[.,;:!?])", "", " ".join("".join(map(known, normalised)).split()))

    def unknown(self, text: str, language: str) -> list[str]:
        """The letters and digits that have no token."""
        return self.lacks(self.read(text, language))

    def lacks(self, normalised: str) -> list[str]:
        return sorted(character for character in set(normalised) - {" "} if character not in self.ids)

    def encode(self, text: str, language: str) -> list[int]:
        """The language's tag, then the text. No start or stop token."""
        return self._tagged(self.read(text, language), language)

    def encode_known(self, text: str, language: str) -> list[int]:
        """The same without the unknown characters, which the model has never seen. Empty if no sound is left."""
        normalised = self.read(text, language)
        if not self.has_sound(normalised):
            return []
        return [token for token in self._tagged(normalised, language) if token != self.unknown_id]

    def has_sound(self, normalised: str) -> bool:
        return any(each.isalnum() and each in self.ids for each in normalised)

    def _tagged(self, normalised: str, language: str) -> list[int]:
        return self.pieces(f"[{language_tag(language)}]{normalised.replace(' ', SPACE)}")

    def pieces(self, text: str) -> list[int]:
        """The ids of text as it stands."""
        return list(self._tokenizer.encode(text).ids)


def _installed_version(library: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=library)), None)


def learn_tokenizer(texts: Texts, languages: Sequence[str], size: int) -> bytes:
    """A byte-pair encoding in XTTS's form."""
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


def extend_tokenizer(serialised: bytes, rows: int, texts: Texts, most_merges: int) -> bytes:
    """Add a tag, the missing characters and new merges for each language that the vocabulary lacks.

    Old tokens keep their ids, and the given texts in old languages keep their tokens. New ids begin at `rows`.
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

    ids = spec["model"]["vocab"] = spec["model"]["vocab"] | old.ids
    first_free = rows - len(ids)

    def add(token: str) -> int:
        return int(ids.setdefault(token, first_free + len(ids)))

    for tag in sorted(new_tags):
        spec["added_tokens"].append(spec["added_tokens"][0] | {"id": add(tag), "content": tag})
    for character in sorted(set("".join(new_words))):
        add(character)
    as_text = any(isinstance(merge, str) for merge in spec["model"]["merges"])  # the form of older files
    with_characters = TextTokenizer(json.dumps(spec).encode())
    for left, right in _further_merges(with_characters, new_words, old_words, most_merges):
        add(left + right)
        spec["model"]["merges"].append(f"{left} {right}" if as_text else [left, right])
    return json.dumps(spec, ensure_ascii=False).encode()


def _further_merges(
    tokenizer: TextTokenizer, words: Counter[str], untouched: Iterable[str], most: int
) -> list[tuple[str, str]]:
    """Byte-pair encoding again, with each existing token as one symbol."""

    def symbols(word: str) -> str:
        return "".join(chr(_FIRST_SYMBOL + index) for index in tokenizer.pieces(word))

    spelt = {symbols(word): count for word, count in words.items()}
    lines = (" ".join([word] * count) for word, count in spelt.items())
    learnt = _train(lines, len(set("".join(spelt))) + most, pre_tokenizers.WhitespaceSplit())
    forbidden = {pair for word in untouched for pair in pairwise(symbols(word))}

    tokens = {chr(_FIRST_SYMBOL + index): token for token, index in tokenizer.ids.items()}
    taken = set(tokenizer.ids)
    merges = []
    for left, right in json.loads(learnt.to_str())["model"]["merges"]:
        if left in tokens and right in tokens and (left, right) not in forbidden:
            pair = tokens[left], tokens[right]
            token = "".join(pair)
            if token not in taken:
                taken.add(token)
                tokens[left + right] = token
                merges.append(pair)
    return merges


def grow_rows(gpt: Mapping[str, Tensor], old: TextTokenizer, new: TextTokenizer) -> dict[str, Tensor]:
    """The GPT's tensors with a row for each new token, in the embedding, the head and its bias alike.

    A row starts as the mean of the old tokens that it resembles: its pieces, its letter without accents, or the other
    languages' tags. One that resembles nothing is drawn like the old rows.
    """
    rows = len(gpt[_TABLES[0]])
    added = sorted((index, token) for token, index in new.ids.items() if index >= rows)
    tags = [old.ids[f"[{language}]"] for language in old.languages]
    relatives = [
        tags if token[1:-1] in new.languages and token[0] == "[" else _relatives(token, old) for _, token in added
    ]
    grown = dict(gpt)
    generator = torch.Generator().manual_seed(0)
    for name in _TABLES if added else ():
        table = gpt[name].float()
        mean = table.mean(0)
        spread = table.std(0)
        fresh = [
            table[ids].mean(0) if ids else mean + spread * torch.randn(mean.shape, generator=generator)
            for ids in relatives
        ]
        grown[name] = torch.cat([table, torch.stack(fresh)])
    return grown


def _relatives(token: str, old: TextTokenizer) -> list[int]:
    plain = "".join(c if c in old.ids else unicodedata.normalize("NFKD", c)[0] for c in token)
    pieces = old.pieces(plain)
    return [] if old.unknown_id in pieces else pieces
