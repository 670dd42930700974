"""What a recogniser hears in a take, whether it sounds like its speaker, and how natural it is.

Each comes from a trained model of its own, which no loss uses.
"""

import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.audio.files import AudioFile, resample, window
from dstts.config.evaluation import NO_MODEL, Evaluate
from dstts.errors import UserError, some
from dstts.evaluation.performing import SHORTEST, Performance
from dstts.evaluation.records import Take
from dstts.evaluation.resemblyzer import Resemblyzer
from dstts.evaluation.scores import count_errors
from dstts.nn.pretrained import loading, whole_model
from dstts.text.languages import primary_language

if TYPE_CHECKING:
    from dstts.nn.whisper import Whisper

RATE = 16_000
WINDOW = 30 * RATE  # Whisper hears no more at once, and a voiceprint needs no more.
Voiceprint = Callable[[Tensor], Tensor]


class Judge:
    """Its models are loaded when they are needed, and go with it."""

    def __init__(self, settings: Evaluate, device: torch.device, flags: bool = False) -> None:
        """`flags` says that the settings came from the command line."""
        self._settings, self._device, self._flags = settings, device, flags

    def check(self, languages: Sequence[str]) -> tuple[Evaluate, list[str]]:
        """Load the models now. Returns the settings to judge with, and warnings of the scores that will be missing."""
        settings, warnings = self._settings, []
        try:
            if self._voiceprint:
                self._voiceprint(torch.zeros(RATE))
        except UserError as error:
            if settings.speaker_model:
                raise
            # Nobody has asked for this one, so a machine without a network still trains.
            settings = settings.model_copy(update={"speaker_model": NO_MODEL})
            warnings.append(f"there will be no similarities: {error}")
        if self._whisper:
            assert self._whisper.model is not None
            if deaf_to := [each for each in languages if primary_language(each) not in self._whisper.languages]:
                warnings.append(f"{settings.recogniser} does not know {some(deaf_to)}, which gets no error rates.")
        return settings, warnings

    def _transcribe(self, performances: Sequence[Performance]) -> dict[str, str]:
        """By the prompt's key."""
        by_language, heard = defaultdict(list), {}
        for each in performances:
            by_language[primary_language(each.line.prompt.language)].append(each)
        for language, group in by_language.items():
            if self._whisper and language in self._whisper.languages:
                pieces = [resample(each.audio, each.rate, RATE).split(WINDOW) for each in group]
                transcripts = self._whisper.transcribe((piece for own in pieces for piece in own), language)
                for each, own in zip(group, pieces, strict=True):
                    heard[each.line.prompt.key] = " ".join(t.text for t in islice(transcripts, len(own))).strip()
        return heard

    def takes(self, performances: Sequence[Performance]) -> list[Take]:
        encoder, heard = self._voiceprint, self._transcribe(performances)

        def voiceprint(audio: Tensor) -> Tensor:
            assert encoder is not None
            return F.normalize(encoder(window(audio, 0, min(WINDOW, max(len(audio), round(SHORTEST * RATE))))), dim=0)

        @cache
        def of_reference(reference: AudioFile) -> Tensor:
            return voiceprint(reference.read(RATE))

        def take(performance: Performance) -> Take:
            line, audio, rate, runaway, recorded = performance
            prompt, similarity, text = line.prompt, None, heard.get(line.prompt.key)
            sound = resample(audio, rate, RATE)
            if encoder and not (recorded and line.recording in line.references):  # Any clip is just like itself.
                speaker = torch.stack([of_reference(each) for each in line.references]).mean(dim=0)
                similarity = F.cosine_similarity(voiceprint(sound), speaker, dim=0).item()
            digits_only = self._settings.digits_only
            errors = None if text is None else count_errors(prompt.text, text, prompt.language, digits_only)
            return Take(
                prompt=prompt,
                seconds=len(audio) / rate,
                runaway=runaway,
                heard=text,
                errors=errors,
                similarity=similarity,
                naturalness=self._naturalness(sound) if self._settings.naturalness else None,
            )

        return list(map(take, performances))

    @cached_property
    def _whisper(self) -> "Whisper | None":
        if not (name := self._settings.recogniser):
            return None
        from dstts.nn.whisper import Whisper  # Importing transformers takes seconds.

        return Whisper(name, self._option("recogniser"), self._device, self._settings.digits_only)

    @torch.no_grad()
    def _naturalness(self, sound: Tensor) -> float:
        """The mean opinion score, from 1 to 5, that Distill-MOS predicts."""
        return self._distill_mos(sound[None, :WINDOW].to(self._device)).item()

    @cached_property
    def _distill_mos(self) -> torch.nn.Module:
        from distillmos import ConvTransformerSQAModel

        with redirect_stdout(io.StringIO()):  # It prints where its weights are.
            return ConvTransformerSQAModel().eval().to(self._device)

    @cached_property
    def _voiceprint(self) -> Voiceprint | None:
        if (name := self._settings.speaker_model) is None:
            return Resemblyzer().to(self._device)
        if name == NO_MODEL:
            return None
        from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

        option = self._option("speaker_model")
        with loading(option, name):
            extract = AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        model = whole_model(AutoModelForAudioXVector, option, name, dtype=torch.float32, trust_remote_code=False)
        model.to(self._device)

        @torch.no_grad()
        def voiceprint(audio: Tensor) -> Tensor:
            inputs = extract(audio.numpy(), sampling_rate=RATE, return_attention_mask=False, return_tensors="pt")
            return model(**inputs.to(self._device)).embeddings[0].cpu()

        return voiceprint

    def _option(self, key: str) -> str:
        return f"--{key.replace('_', '-')}" if self._flags else f"evaluate.{key}"
