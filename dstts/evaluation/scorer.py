"""Score speech samples for word errors, speaker similarity and naturalness.

Each metric comes from a separate pretrained model, which no training loss uses.
"""

import gc
import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.audio.files import AudioFile, crop_and_pad, resample
from dstts.config.evaluation import NO_MODEL, Evaluate
from dstts.errors import UserError, short_list
from dstts.evaluation.records import ScoredSample
from dstts.evaluation.resemblyzer import RATE, Resemblyzer
from dstts.evaluation.samples import SHORTEST, Sample
from dstts.evaluation.scores import count_errors
from dstts.nn.pretrained import loading, whole_model
from dstts.text.languages import primary_language
from dstts.trainer.perf.headroom import free_memory

if TYPE_CHECKING:
    from dstts.nn.whisper import Whisper

T = TypeVar("T")
CPU = torch.device("cpu")
WINDOW = 30 * RATE  # This is Whisper's longest input, and it is enough for a speaker embedding.


@dataclass(eq=False)
class Scorer:
    """Score speech samples with a recogniser, a speaker encoder and a MOS predictor, each loaded on first use."""

    settings: Evaluate
    device: torch.device
    flags: bool = False  # If true, error messages name command-line flags instead of config keys.

    def check(self, languages: Sequence[str]) -> tuple[Evaluate, list[str]]:
        """Load the scoring models, and return the settings that work, with a warning for each unavailable metric."""
        warnings = []
        try:
            if self._speaker_encoder:
                self._speaker_encoder(torch.zeros(RATE))
        except UserError as error:
            if self.settings.speaker_model:
                raise
            # The user did not choose the default speaker model, so an offline machine trains without it.
            self.settings = self.settings.model_copy(update={"speaker_model": NO_MODEL})
            warnings.append(f"there will be no similarities: {error}")
        if self._whisper:
            assert self._whisper.model is not None
            if unknown := [each for each in languages if primary_language(each) not in self._whisper.languages]:
                warnings.append(
                    f"{self.settings.recogniser} does not know {short_list(unknown)}, which gets no error rates."
                )
        return self.settings, warnings

    def score(self, samples: Sequence[Sample]) -> list[ScoredSample]:
        """Compute the word errors, the speaker similarity and the naturalness of each sample."""
        encoder = self._speaker_encoder
        heard = self._transcribe(samples)

        def embed(audio: Tensor) -> Tensor:
            assert encoder is not None
            return F.normalize(
                encoder(crop_and_pad(audio, 0, min(WINDOW, max(len(audio), round(SHORTEST * RATE))))), dim=0
            )

        @cache
        def embed_reference(reference: AudioFile) -> Tensor:
            return embed(reference.read(RATE))

        def score_sample(sample: Sample) -> ScoredSample:
            item, audio, rate, runaway, recorded = sample
            prompt = item.prompt
            similarity = None
            text = heard.get(prompt.key)
            sound = resample(audio, rate, RATE)
            if encoder and not (recorded and item.recording in item.references):  # A clip would match itself.
                speaker = torch.stack([embed_reference(each) for each in item.references]).mean(dim=0)
                similarity = F.cosine_similarity(embed(sound), speaker, dim=0).item()
            errors = (
                None if text is None else count_errors(prompt.text, text, prompt.language, self.settings.digits_only)
            )
            return ScoredSample(
                prompt=prompt,
                seconds=len(audio) / rate,
                runaway=runaway,
                heard=text,
                errors=errors,
                similarity=similarity,
                naturalness=self._naturalness(sound) if self.settings.naturalness else None,
            )

        return list(map(score_sample, samples))

    def _transcribe(self, samples: Sequence[Sample]) -> dict[str, str]:
        """Transcribe the samples whose language the recogniser knows, and return the transcripts by prompt key."""
        by_language = defaultdict(list)
        heard = {}
        for each in samples:
            by_language[primary_language(each.item.prompt.language)].append(each)
        for language, group in by_language.items():
            if self._whisper and language in self._whisper.languages:
                pieces = [resample(each.audio, each.rate, RATE).split(WINDOW) for each in group]
                transcripts = self._whisper.transcribe(chain.from_iterable(pieces), language)
                for each, windows in zip(group, pieces, strict=True):
                    heard[each.item.prompt.key] = " ".join(t.text for t in islice(transcripts, len(windows))).strip()
        return heard

    @cached_property
    def _whisper(self) -> "Whisper | None":
        if not self.settings.recogniser:
            return None
        from dstts.nn.whisper import Whisper  # Importing transformers takes seconds.

        return Whisper(self.settings.recogniser, self._option("recogniser"), self.device, self.settings.digits_only)

    @torch.no_grad()
    def _naturalness(self, sound: Tensor) -> float:
        """Predict a sample's mean opinion score, from 1 to 5, with Distill-MOS."""
        return self._distill_mos(sound[None, :WINDOW].to(self.device)).item()

    @cached_property
    def _distill_mos(self) -> torch.nn.Module:
        from distillmos import ConvTransformerSQAModel

        with redirect_stdout(io.StringIO()):  # It prints where its weights are.
            return ConvTransformerSQAModel().eval().to(self.device)

    @cached_property
    def _speaker_encoder(self) -> Callable[[Tensor], Tensor] | None:
        name = self.settings.speaker_model
        if name is None:
            return Resemblyzer().to(self.device)
        if name == NO_MODEL:
            return None
        from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

        option = self._option("speaker_model")
        with loading(option, name):
            extract = AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        model = whole_model(AutoModelForAudioXVector, option, name, dtype=torch.float32, trust_remote_code=False)
        model.to(self.device)

        @torch.no_grad()
        def embed(audio: Tensor) -> Tensor:
            inputs = extract(audio.numpy(), sampling_rate=RATE, return_attention_mask=False, return_tensors="pt")
            return model(**inputs.to(self.device)).embeddings[0].cpu()

        return embed

    def _option(self, key: str) -> str:
        return f"--{key.replace('_', '-')}" if self.flags else f"evaluate.{key}"


@dataclass
class Placement:
    """Hold the scoring models of one evaluation, and move that evaluation to the CPU if the GPU runs out of memory."""

    scorer: Scorer
    model_bytes: int
    ranks_on_node: int
    moved: bool = False

    def run(self, work: Callable[[], T]) -> T:
        """Run a function, and retry it on the CPU if the GPU runs out of memory. It must not call any collective."""
        try:
            return work()
        except torch.OutOfMemoryError:
            # Running out of the host's memory would kill the run, which is worse than missing scores.
            if self.scorer.device == CPU or free_memory(CPU, self.ranks_on_node) < self.model_bytes:
                raise
        # Retry outside the `except` block, whose traceback keeps the failed attempt's tensors alive.
        self.scorer = replace(self.scorer, device=CPU)
        self.moved = True
        gc.collect()
        torch.cuda.empty_cache()
        return work()
