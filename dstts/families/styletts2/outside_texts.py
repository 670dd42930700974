"""The out-of-distribution texts of the slm_adversarial phase: texts without recordings."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dstts.audio.files import ENDINGS
from dstts.data.readers.lines import TextFile
from dstts.errors import UserError
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.text import Tokenizer, has_sound, looks_like_phonemes, tokens_of, unknown_in

_END = b"\xff"  # A token fits a byte, and none is this high.


class PackedTexts(Sequence[Sequence[int]]):
    """Each text's tokens, in a byte a token."""

    def __init__(self, packed: bytes) -> None:
        self._tokens = zlib.decompress(packed)
        self._ends = np.flatnonzero(np.frombuffer(self._tokens, np.uint8) == ord(_END))

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        end = int(self._ends[index])
        return list(self._tokens[self._tokens.rfind(_END, 0, end) + 1 : end])


def pack_texts(path: Path, settings: Settings, language: str) -> tuple[bytes, list[str]]:
    """What `PackedTexts` reads, and what the user should know."""
    file = TextFile(path, None, language)
    texts = [(number, _text_of(line)) for number, line in file]
    in_ipa = 2 * sum(looks_like_phonemes(text, language) for _, text in texts) > len(texts)
    tokenizer = Tokenizer("phonemes" if in_ipa or settings.text == "phonemes" else "auto")
    shortest, most = settings.adversarial.shortest_text, settings.bert.positions
    kept, unfit = [], []
    for number, text in texts:
        phonemes = tokenizer.phonemes(text, language)
        if len(phonemes) < shortest:
            continue
        tokens = tokens_of(phonemes)
        stray = in_ipa and not looks_like_phonemes(text, language)
        if stray or len(tokens) > most or unknown_in(phonemes) or not has_sound(phonemes):
            unfit.append(number)
        else:
            kept.append(bytes(tokens) + _END)
    if not kept:
        raise UserError(
            f"{path} has no usable out-of-distribution text. A line reads `phonemes|anything` or "
            f"`clip.wav|phonemes|speaker`, with {shortest} to {most - 2} known symbols. Mend the file, or lower "
            "model.adversarial.shortest_text (StyleTTS2's data_params.min_length)."
        )
    notes = list(file.notes)
    if not in_ipa:
        fate = "is read letter by letter" if settings.text == "phonemes" else "espeak-ng turns into phonemes"
        notes.append(f"{path} holds plain text, which {fate}.")
    if unfit:
        notes.append(
            f"{len(unfit)} line(s) of {path} are left out, first line {unfit[0]}: "
            f"they are not phonemes that the model knows, or have more than {most - 2} of them."
        )
    return zlib.compress(b"".join(kept), 1), notes


def _text_of(line: str) -> str:
    first, *others = (cell.strip() for cell in line.split("|"))
    return others[0] if others and first.lower().endswith(tuple(ENDINGS)) else first
