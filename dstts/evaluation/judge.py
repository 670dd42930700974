"""What a recogniser hears in a sample, whether it sounds like its speaker, and how natural it is.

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
from dstts.evaluation.records import Take
from dstts.evaluation.resemblyzer import Resemblyzer
from dstts.evaluation.samples import SHORTEST, Sample
from dstts.evaluation.scores import count_errors
from dstts.nn.pretrained import loading, whole_model
from dstts.text.languages import primary_language

if TYPE_CHECKING:
    from dstts.nn.whisper import Whisper

RATE = 16_000
WINDOW = 30 * RATE  # Whisper hears no more at once, and a speaker embedding needs no more.


class Judge:
    """Its models are loaded when they are needed, and go with it."""

    def __init__(self, settings: Evaluate, device: torch.device, flags: bool = False) -> None:
        """`flags` says that the settings came from the command line."""
        self._settings = settings
        self._device = device
        self._flags = flags

    def check(self, languages: Sequence[str]) -> tuple[Evaluate, list[str]]:
        """Load the models now. Returns the settings to judge with, and warnings of the scores that will be missing."""
        warnings = []
        try:
            if self._speaker_encoder:
                self._speaker_encoder(torch.zeros(RATE))
        except UserError as error:
            if self._settings.speaker_model:
                raise
            # Nobody has asked for this one, so a machine without a network still trains.
            self._settings = self._settings.model_copy(update={"speaker_model": NO_MODEL})
            warnings.append(f"there will be no similarities: {error}")
        if self._whisper:
            assert self._whisper.model is not None
            unknown = [each for each in languages if primary_language(each) not in self._whisper.languages]
            if unknown:
                warnings.append(
                    f"{self._settings.recogniser} does not know {some(unknown)}, which gets no error rates."
                )
        return self._settings, warnings

    def score(self, samples: Sequence[Sample]) -> list[Take]:
        encoder = self._speaker_encoder
        heard = self._transcribe(samples)

        def embed(audio: Tensor) -> Tensor:
            assert encoder is not None
            return F.normalize(encoder(window(audio, 0, min(WINDOW, max(len(audio), round(SHORTEST * RATE))))), dim=0)

        @cache
        def embed_reference(reference: AudioFile) -> Tensor:
            return embed(reference.read(RATE))

        def take(sample: Sample) -> Take:
            item, audio, rate, runaway, recorded = sample
            prompt = item.prompt
            similarity = None
            text = heard.get(item.prompt.key)
            sound = resample(audio, rate, RATE)
            if encoder and not (recorded and item.recording in item.references):  # Any clip is just like itself.
                speaker = torch.stack([embed_reference(each) for each in item.references]).mean(dim=0)
                similarity = F.cosine_similarity(embed(sound), speaker, dim=0).item()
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

        return list(map(take, samples))

    def _transcribe(self, samples: Sequence[Sample]) -> dict[str, str]:
        """By the prompt's key."""
        by_language = defaultdict(list)
        heard = {}
        for each in samples:
            by_language[primary_language(each.item.prompt.language)].append(each)
        for language, group in by_language.items():
            if self._whisper and language in self._whisper.languages:
                pieces = [resample(each.audio, each.rate, RATE).split(WINDOW) for each in group]
                transcripts = self._whisper.transcribe((piece for own in pieces for piece in own), language)
                for each, own in zip(group, pieces, strict=True):
                    heard[each.item.prompt.key] = " ".join(t.text for t in islice(transcripts, len(own))).strip()
        return heard

    @cached_property
    def _whisper(self) -> "Whisper | None":
        if not self._settings.recogniser:
            return None
        from dstts.nn.whisper import Whisper  # Importing transformers takes seconds.

        return Whisper(self._settings.recogniser, self._option("recogniser"), self._device, self._settings.digits_only)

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
    def _speaker_encoder(self) -> Callable[[Tensor], Tensor] | None:
        name = self._settings.speaker_model
        if name is None:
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
        def embed(audio: Tensor) -> Tensor:
            inputs = extract(audio.numpy(), sampling_rate=RATE, return_attention_mask=False, return_tensors="pt")
            return model(**inputs.to(self._device)).embeddings[0].cpu()

        return embed

    def _option(self, key: str) -> str:
        return f"--{key.replace('_', '-')}" if self._flags else f"evaluate.{key}"
