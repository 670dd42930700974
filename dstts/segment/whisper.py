"""Transcribing clips with Whisper."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoConfig, GenerationConfig, WhisperForConditionalGeneration, WhisperProcessor
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE
from transformers.utils import logging

from dstts.data.audio import AudioFile
from dstts.errors import UserError, first_line, some, suggest

BATCH = 8
PROMPT_TOKENS = 4
# Far above any speech, in scripts that take several tokens for a letter too. It ends a decoder that goes in circles.
TOKENS_PER_SECOND, SPARE_TOKENS = 40, 16


def language_code(language: str) -> str:
    """Whisper's code for `pt`, `pt-BR` or `Portuguese`."""
    code = TO_LANGUAGE_CODE.get(language.lower()) or re.split("[-_]", language.lower())[0]
    if code not in LANGUAGES:
        choices = [*LANGUAGES, *TO_LANGUAGE_CODE]
        raise UserError(f"--language: Whisper does not know '{language}'. {suggest(language, choices)}")
    return str(code)


class Whisper:
    def __init__(self, name: str, language: str | None) -> None:
        """Gets the model's small files, and checks it. The weights wait until they are needed."""
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self._name, self.device = name, torch.device("cuda" if torch.cuda.is_available() else "cpu")
        with self._loading():
            if (kind := AutoConfig.from_pretrained(name, trust_remote_code=False).model_type) != "whisper":
                raise UserError(f"--whisper: '{name}' is a {kind} model. Give a Whisper, such as openai/whisper-small.")
            self._processor, generation = WhisperProcessor.from_pretrained(name), GenerationConfig.from_pretrained(name)
        tokens = getattr(generation, "lang_to_id", {}) if getattr(generation, "is_multilingual", True) else {}
        self._languages = {index: token.strip("<|>") for token, index in tokens.items()}  # none if it has only English
        if language and language not in (known := list(self._languages.values()) or ["en"]):
            raise UserError(f"--whisper: '{name}' does not know '{language}', only {some(known)}. Choose another.")

    @cached_property
    def _model(self) -> Any:
        dtype = torch.float16 if self.device.type == "cuda" else torch.float32
        with self._loading():
            model, report = WhisperForConditionalGeneration.from_pretrained(
                self._name, dtype=dtype, output_loading_info=True
            )
        if missing := sorted(report["missing_keys"]):
            raise UserError(f"--whisper: the weights of '{self._name}' lack {some(missing)}. Download it again.")
        return model.to(self.device).eval()

    @torch.no_grad()
    def detect_language(self, clips: Sequence[AudioFile]) -> str:
        """By a vote of the longest clips."""
        if not self._languages:
            return "en"
        longest = sorted(clips, key=lambda clip: -clip.seconds)[:BATCH]
        votes = Counter(self._model.detect_language(self._features(longest)).tolist())
        return str(self._languages[votes.most_common(1)[0][0]])

    @torch.no_grad()
    def transcribe(self, clips: Sequence[AudioFile], language: str) -> Iterator[str | None]:
        """None for a clip whose text did not come to an end."""
        task = {"language": language, "task": "transcribe"} if self._languages else {}
        tokenizer, room = self._processor.tokenizer, self._model.config.max_target_positions - PROMPT_TOKENS
        for start in range(0, len(clips), BATCH):
            batch = clips[start : start + BATCH]
            limits = [min(room, SPARE_TOKENS + round(TOKENS_PER_SECOND * clip.seconds)) for clip in batch]
            rows = self._model.generate(
                self._features(batch),
                max_new_tokens=max(limits),
                return_timestamps=False,
                # Otherwise a stray time stamp makes it decode the rest of the window again, which is only padding.
                force_unique_generate_call=True,
                **task,
            )
            for row, limit in zip(rows.tolist(), limits, strict=True):
                words = [token for token in row if token < tokenizer.eos_token_id]  # All later ids are special.
                ended = tokenizer.eos_token_id in row and len(words) < limit
                yield tokenizer.decode(words) if ended else None

    def _features(self, clips: Sequence[AudioFile]) -> Tensor:
        extract = self._processor.feature_extractor
        sounds = [clip.read(extract.sampling_rate).numpy() for clip in clips]
        features = extract(sounds, sampling_rate=extract.sampling_rate, return_tensors="pt").input_features
        return features.to(self.device, self._model.dtype)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, SafetensorError) as error:
            raise UserError(
                f"--whisper: cannot load '{self._name}': {first_line(error).rstrip('.')}. Check the name and the "
                "connection, or give a folder that holds the model."
            ) from error
