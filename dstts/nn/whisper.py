"""Transcribe audio clips with OpenAI's Whisper speech recogniser."""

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

from dstts.errors import UserError, short_list, suggest
from dstts.nn.pretrained import loading, whole_model
from dstts.text.languages import primary_language
from dstts.text.sentences import DIGITS

SAMPLE_RATE = 16_000
BATCH = 8
PROMPT_TOKENS = 4
# This stops a decoder that repeats itself. No real speech reaches it, even in scripts of several tokens a letter.
TOKENS_PER_SECOND = 40
SPARE_TOKENS = 16
DIGIT_TOKENS_PER_SECOND = 4


class Transcript(NamedTuple):
    text: str
    ended: bool  # This is False if the transcript was cut off at the token limit.


def language_code(language: str) -> str:
    """Return Whisper's code for a language that is given as a code or a name, such as `pt-BR` or `Portuguese`."""
    code = TO_LANGUAGE_CODE.get(language.lower()) or primary_language(language)
    if code not in LANGUAGES:
        choices = [*LANGUAGES, *TO_LANGUAGE_CODE]
        raise UserError(f"--language: Whisper does not know '{language}'. {suggest(language, choices)}")
    return str(code)


class Whisper:
    """Transcribe 16 kHz audio and detect its language with a Whisper model, whose weights are loaded on first use."""

    def __init__(
        self, name: str, option: str, device: torch.device, digits_only: bool = False, in_words: bool = False
    ) -> None:
        """Load and check the model's config and tokenizer, but not yet its weights.

        `option` is the flag or config key that named the model. `digits_only` restricts the output to English digits.
        `in_words` forbids numerals, so that numbers are spelt out as they were spoken.
        """
        self._name = name
        self._option = option
        self.device = device
        with loading(option, name):
            kind = AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
            if kind != "whisper":
                raise UserError(f"{option}: '{name}' is a {kind} model. Give a Whisper, such as openai/whisper-small.")
            self._processor = WhisperProcessor.from_pretrained(name)
            generation = GenerationConfig.from_pretrained(name)
        tokens = getattr(generation, "lang_to_id", {}) if getattr(generation, "is_multilingual", True) else {}
        # This is empty for an English-only model.
        self._languages = {index: token.strip("<|>") for token, index in tokens.items()}
        self.languages = list(self._languages.values()) or ["en"]
        self._digits_only = digits_only
        self._in_words = in_words

    def require(self, language: str) -> None:
        if language not in self.languages:
            known = short_list(self.languages)
            raise UserError(f"{self._option}: '{self._name}' does not know '{language}', only {known}. Choose another.")

    @cached_property
    def model(self) -> Any:
        dtype = torch.float16 if self.device.type == "cuda" else torch.float32
        return whole_model(WhisperForConditionalGeneration, self._option, self._name, dtype=dtype).to(self.device)

    @torch.no_grad()
    def detect_language(self, sounds: Sequence[Tensor]) -> str:
        """Detect the language of each recording, and return the most common one."""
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
        tokens_per_second = DIGIT_TOKENS_PER_SECOND if self._digits_only else TOKENS_PER_SECOND
        tokenizer = self._processor.tokenizer
        max_tokens = self.model.config.max_target_positions - PROMPT_TOKENS
        remaining = iter(sounds)
        while batch := list(islice(remaining, BATCH)):
            limits = [
                min(max_tokens, SPARE_TOKENS + round(tokens_per_second * len(sound) / SAMPLE_RATE)) for sound in batch
            ]
            outputs = self.model.generate(
                self._features(batch),
                max_new_tokens=max(limits),
                return_timestamps=False,
                # Otherwise a stray time stamp makes it decode the rest of the window again, which is only padding.
                force_unique_generate_call=True,
                **options,
            )
            for output, limit in zip(outputs.tolist(), limits, strict=True):
                words = [token for token in output if token < tokenizer.eos_token_id]  # All later ids are special.
                yield Transcript(
                    tokenizer.decode(words[:limit]), tokenizer.eos_token_id in output and len(words) < limit
                )

    @cached_property
    def _numerals(self) -> list[int]:
        """Return the token ids to suppress so that Whisper spells numbers out: those with digits, % or currency signs.

        The tokens that the model's generation config always suppresses are included.
        """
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
