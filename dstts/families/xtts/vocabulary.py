"""Learning a vocabulary, and growing one for a new language."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor

from dstts.errors import UserError
from dstts.families.xtts.normalisation import language_tag, normalise
from dstts.families.xtts.text import SPECIAL, UNKNOWN, TextTokenizer

Texts = Iterable[tuple[str, str]]  # (text, language)

_FIRST_SYMBOL = 0x20000  # From here on, code points are plenty and none is white space.
_TABLES = ("text_embedding.weight", "text_head.weight", "text_head.bias")


def learn_tokenizer(texts: Texts, languages: Sequence[str], size: int) -> str:
    """A byte-pair encoding in XTTS's form."""
    special = [*SPECIAL, *(f"[{language}]" for language in languages)]
    tokenizer = _train((normalise(*text) for text in texts), size, pre_tokenizers.Whitespace(), special)
    if (needed := tokenizer.get_vocab_size()) > size:
        raise UserError(f"the characters of the texts need {needed} tokens. Raise model.gpt.text_tokens from {size}.")
    return str(tokenizer.to_str())


def _train(
    lines: Iterable[str], size: int, splitter: pre_tokenizers.PreTokenizer, special: Sequence[str] = ()
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=2, special_tokens=list(special), show_progress=False)
    tokenizer.train_from_iterator(lines, trainer)
    return tokenizer


def extend_tokenizer(serialised: str, rows: int, texts: Texts, most_merges: int) -> str:
    """Add a tag, the missing characters and new merges for each language that the vocabulary lacks.

    Old tokens keep their ids, and the given texts in old languages keep their tokens. New ids begin at `rows`.
    """
    old, spec = TextTokenizer(serialised), json.loads(serialised)
    new_words: Counter[str] = Counter()
    old_words, new_tags, splitter = set(), set(), pre_tokenizers.Whitespace()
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
    for left, right in _further_merges(TextTokenizer(json.dumps(spec)), new_words, old_words, most_merges):
        add(left + right)
        spec["model"]["merges"].append(f"{left} {right}" if as_text else [left, right])
    return json.dumps(spec, ensure_ascii=False)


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
    taken, merges = set(tokenizer.ids), []
    for left, right in json.loads(learnt.to_str())["model"]["merges"]:
        if left in tokens and right in tokens and (left, right) not in forbidden:
            pair = tokens[left], tokens[right]
            if (token := "".join(pair)) not in taken:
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
    grown, generator = dict(gpt), torch.Generator().manual_seed(0)
    for name in _TABLES if added else ():
        table = gpt[name].float()
        mean, spread = table.mean(0), table.std(0)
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
