"""Scoring spoken digits with a Whisper that may write nothing else."""

import re
from collections.abc import Sequence

import jiwer
import torch
from torch import Tensor

from dstts.demo.corpus import DIGITS

RECOGNISER = "openai/whisper-tiny"
SAMPLE_RATE = 16_000
MOST_TOKENS = 16


class DigitRecogniser:
    """Free recognisers fail on espeak-ng's own voice, so they would say little about ours."""

    def __init__(self) -> None:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        self._processor = WhisperProcessor.from_pretrained(RECOGNISER)
        self._model = WhisperForConditionalGeneration.from_pretrained(RECOGNISER).eval()
        tokenizer = self._processor.tokenizer
        spellings = [*DIGITS, *map(str.capitalize, DIGITS), *"0123456789"]
        candidates = [*(f" {spelling}" for spelling in spellings), *"0123456789", ",", ".", "-"]
        encoded = [tokenizer.encode(candidate, add_special_tokens=False) for candidate in candidates]
        allowed = {tokens[0] for tokens in encoded if len(tokens) == 1} | {tokenizer.eos_token_id}
        self._forbidden = sorted(set(range(self._model.config.vocab_size)) - allowed)

    @torch.no_grad()
    def transcribe(self, sounds: Sequence[Tensor]) -> list[str]:
        """From 16 kHz audio to digits in words."""
        texts = []
        for start in range(0, len(sounds), size := 10):
            audio = [sound.numpy() for sound in sounds[start : start + size]]
            features = self._processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
            tokens = self._model.generate(
                features, language="en", task="transcribe", suppress_tokens=self._forbidden, max_new_tokens=MOST_TOKENS
            )
            texts += self._processor.batch_decode(tokens, skip_special_tokens=True)
        return [in_words(text) for text in texts]


def in_words(transcript: str) -> str:
    found = re.findall(r"[0-9]|[a-z]+", transcript.lower())
    return " ".join(DIGITS[int(item)] if item.isdecimal() else item for item in found)


def word_error_rate(texts: Sequence[str], transcripts: Sequence[str]) -> float:
    return jiwer.wer(list(texts), list(transcripts))
