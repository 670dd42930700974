"""Transcribing clips with Whisper."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AutoConfig, GenerationConfig, WhisperForConditionalGeneration, WhisperProcessor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from dstts.errors import UserError, some, suggest
from dstts.nn.pretrained import loading, whole_model
from dstts.text.languages import primary_language
from dstts.text.sentences import DIGITS

SAMPLE_RATE = 16_000
BATCH = 8
PROMPT_TOKENS = 4
# Far above any speech, in scripts that take several tokens for a letter too. It ends a decoder that goes in circles.
TOKENS_PER_SECOND = 40
SPARE_TOKENS = 16
DIGIT_TOKENS_PER_SECOND = 4


class Transcript(NamedTuple):
    text: str
    ended: bool  # False: it was cut off


def language_code(language: str) -> str:
    """Whisper's code for `pt`, `pt-BR` or `Portuguese`."""
    code = TO_LANGUAGE_CODE.get(language.lower()) or primary_language(language)
    if code not in LANGUAGES:
        choices = [*LANGUAGES, *TO_LANGUAGE_CODE]
        raise UserError(f"--language: Whisper does not know '{language}'. {suggest(language, choices)}")
    return str(code)


class Whisper:
    def __init__(
        self, name: str, option: str, device: torch.device, digits_only: bool = False, in_words: bool = False
    ) -> None:
        """Gets the model's small files, and checks it. The weights wait until they are needed.

        `option` is the flag or key that named it. With `digits_only` it may write nothing but English digits. With
        `in_words` it may write none, and so has to spell numbers as they were said.
        """
        self._name = name
        self._option = option
        self.device = device
        with loading(option, name):
            if (kind := AutoConfig.from_pretrained(name, trust_remote_code=False).model_type) != "whisper":
                raise UserError(f"{option}: '{name}' is a {kind} model. Give a Whisper, such as openai/whisper-small.")
            self._processor = WhisperProcessor.from_pretrained(name)
            generation = GenerationConfig.from_pretrained(name)
        tokens = getattr(generation, "lang_to_id", {}) if getattr(generation, "is_multilingual", True) else {}
        self._languages = {index: token.strip("<|>") for token, index in tokens.items()}  # none if it has only English
        self.languages = list(self._languages.values()) or ["en"]
        self._digits_only = digits_only
        self._in_words = in_words

    def require(self, language: str) -> None:
        if language not in self.languages:
            known = some(self.languages)
            raise UserError(f"{self._option}: '{self._name}' does not know '{language}', only {known}. Choose another.")

    @cached_property
    def model(self) -> Any:
        dtype = torch.float16 if self.device.type == "cuda" else torch.float32
        return whole_model(WhisperForConditionalGeneration, self._option, self._name, dtype=dtype).to(self.device)

    @torch.no_grad()
    def detect_language(self, sounds: Sequence[Tensor]) -> str:
        """By a vote."""
        if not self._languages:
            return "en"
        votes = Counter(self.model.detect_language(self._features(sounds)).tolist())
        return str(self._languages[votes.most_common(1)[0][0]])

    @torch.no_grad()
    def transcribe(self, sounds: Iterable[Tensor], language: str) -> Iterator[Transcript]:
        options: dict[str, Any] = {"language": language, "task": "transcribe"} if self._languages else {}
        if self._digits_only:
            options["suppress_tokens"] = self._all_but_digits()
        elif self._in_words:
            options["suppress_tokens"] = self._numerals
        pace = DIGIT_TOKENS_PER_SECOND if self._digits_only else TOKENS_PER_SECOND
        tokenizer = self._processor.tokenizer
        room = self.model.config.max_target_positions - PROMPT_TOKENS
        waiting = iter(sounds)
        while batch := list(islice(waiting, BATCH)):
            limits = [min(room, SPARE_TOKENS + round(pace * len(sound) / SAMPLE_RATE)) for sound in batch]
            rows = self.model.generate(
                self._features(batch),
                max_new_tokens=max(limits),
                return_timestamps=False,
                # Otherwise a stray time stamp makes it decode the rest of the window again, which is only padding.
                force_unique_generate_call=True,
                **options,
            )
            for row, limit in zip(rows.tolist(), limits, strict=True):
                words = [token for token in row if token < tokenizer.eos_token_id]  # All later ids are special.
                yield Transcript(tokenizer.decode(words[:limit]), tokenizer.eos_token_id in row and len(words) < limit)

    @cached_property
    def _numerals(self) -> list[int]:
        """Beside the tokens that Whisper never writes anyway."""
        tokenizer = self._processor.tokenizer
        texts = tokenizer.batch_decode([[token] for token in range(tokenizer.eos_token_id)])
        numerals = {token for token, text in enumerate(texts) if re.search("[0-9%$£€]", text)}
        return sorted(numerals | set(self.model.generation_config.suppress_tokens or ()))

    def _all_but_digits(self) -> list[int]:
        tokenizer = self._processor.tokenizer
        numerals = "0123456789"
        spaced = (f" {spelling}" for spelling in (*DIGITS, *map(str.capitalize, DIGITS), *numerals))
        encoded = (tokenizer.encode(each, add_special_tokens=False) for each in (*spaced, *numerals, *",.-"))
        allowed = {tokens[0] for tokens in encoded if len(tokens) == 1} | {tokenizer.eos_token_id}
        return sorted(set(range(self.model.config.vocab_size)) - allowed)

    def _features(self, sounds: Sequence[Tensor]) -> Tensor:
        arrays = [sound.numpy() for sound in sounds]
        features = self._processor.feature_extractor(arrays, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return features.input_features.to(self.device, self.model.dtype)
