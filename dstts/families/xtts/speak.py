"""Generate speech with XTTS: the GPT samples audio codes, and the vocoder turns its hidden states into audio."""

import math
import warnings
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor

from dstts import api
from dstts.api.audio import raise_peak, resample
from dstts.api.generation import DecodingBatch, Generated
from dstts.api.nn import fold_weight_norm, submodule_tensors, with_weights
from dstts.api.text import short_list, split_sentences
from dstts.families.xtts.bases import BASES
from dstts.families.xtts.config import Settings
from dstts.families.xtts.convert import stock_voices
from dstts.families.xtts.data import Frontend
from dstts.families.xtts.decoder import GptDecoder, round_large_gpt
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks import BUILDERS, INFERENCE_NETWORKS, PREFIXES, build_aligner
from dstts.families.xtts.networks.vocoder import to_vocoder_rate
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.text import TOKENIZER, TextTokenizer
from dstts.families.xtts.voices import LONGEST_REFERENCE, SHORTEST_REFERENCE, Cloner, Voice, exported_voices


class XttsSpeaker(api.BatchSpeaker):
    """Generate batches of sentences with an exported or published XTTS model."""

    imitates = True
    runs_away = True

    def __init__(self, model: api.Model, device: torch.device) -> None:
        self._settings = settings = BASES.settings_of(model)
        self._device = device
        self._tokenizer = TextTokenizer(model.file(TOKENIZER))
        weights = {name: submodule_tensors(PREFIXES[name], model.weights) for name in INFERENCE_NETWORKS}
        self._gpt, self._vocoder, encoder = (
            with_weights(BUILDERS[name], settings, weights[name], str(model.source)).to(device)
            for name in INFERENCE_NETWORKS
        )
        fold_weight_norm(self._vocoder)
        self._decoder = GptDecoder(self._gpt)
        self._context: int = self._vocoder.context()
        self._clone = Cloner(settings, Mels(settings.mel, model.weights["mel_stats"]), self._gpt, encoder)
        self.sample_rate: int = settings.vocoder.sample_rate
        self.languages: Sequence[str] = model.config["languages"]
        self.longest_sentence: int = model.config["longest_sentence"]
        self.voices: Mapping[str, Voice] = stock_voices(model) if model.published else exported_voices(model)

    @cached_property
    def _batch(self) -> DecodingBatch:
        round_large_gpt(self._gpt)
        return DecodingBatch(self._decoder, self._settings.decoding, self._device)

    def knows(self, language: str) -> bool:
        return language_tag(language) in self.languages

    def reading(self, sentence: str, language: str) -> str:
        normalised = self._tokenizer.read(sentence, language)
        known = (each for each in normalised if each == " " or each in self._tokenizer.ids)
        return "".join(known) if self._tokenizer.has_sound(normalised) else ""

    def clone(self, recordings: Sequence[api.AudioFile]) -> Voice:
        shortest = min(recordings, key=lambda each: each.seconds)
        if shortest.seconds < SHORTEST_REFERENCE:
            raise api.UserError(
                f"{shortest.path} lasts {shortest.seconds:.2f} s. A voice needs {SHORTEST_REFERENCE} s."
            )
        rate = self._settings.mel.sample_rate
        seconds = max(LONGEST_REFERENCE, self._settings.decoding.reference_seconds)
        return self._clone([api.reference_audio(recording, rate, seconds) for recording in recordings])

    def say_in_steps(self, request: api.Request) -> Generator[api.Draft, None, None]:
        parts = self._tokenized_parts(request)
        earlier = list[Generated]()
        for part, text in parts:
            prompt = self._decoder.prompt(request.voice.latents.to(self._device), text)
            for generated in self._batch.generate(prompt, self._max_codes(part), part):
                final_samples = self._final_samples(generated) if len(parts) == 1 else 0
                yield api.Draft(partial(self._vocode_parts, [*earlier, generated], request.voice), final_samples)
            earlier.append(generated)

    def _tokenized_parts(self, request: api.Request) -> list[tuple[api.Request, list[int]]]:
        """Tokenize a sentence, and split it if spelling out its numbers makes it too long for the GPT."""
        tokens = self._tokenizer.encode_known(request.sentence, request.language)
        if len(tokens) > self._settings.gpt.max_tokens:
            parts = split_sentences(request.sentence, max(1, len(request.sentence) * 2 // 3), request.language)
            shorter = [request._replace(sentence=part, seed=request.seed + n) for n, part in enumerate(parts)]
            return [part for each in shorter for part in self._tokenized_parts(each)]
        if unknown := [repr(character) for character in self._tokenizer.unknown(request.sentence, request.language)]:
            warnings.warn(f"the model has no token for {short_list(unknown)}, so that is left out.", stacklevel=1)
        return [(request, [self._tokenizer.start, *tokens, self._tokenizer.stop])] if tokens else []

    def _final_samples(self, generated: Generated) -> int:
        """Count the samples that later codes cannot change. Interpolation and the vocoder both look ahead."""
        seconds = (len(generated.tokens) - 1) * self._settings.samples_per_code / self._settings.mel.sample_rate
        hop = self._settings.vocoder.hop
        return max(0, int(seconds * self.sample_rate / hop) - 2 - self._context) * hop

    def _vocode_parts(self, parts: Sequence[Generated], voice: Voice, start: int) -> api.Utterance:
        return api.Utterance.joined([self._vocode(part, voice, start) for part in parts])

    def _vocode(self, generated: Generated, voice: Voice, start: int) -> api.Utterance:
        hop = self._settings.vocoder.hop
        first = max(0, start // hop - self._context)
        frames = to_vocoder_rate(generated.hidden_states, self._settings)[:, first:]
        audio = self._vocoder(frames[None], voice.speaker.to(self._device)[None])[0]
        return api.Utterance(audio[start - first * hop :].cpu(), generated.tokens[-1] == self._decoder.stop_token)

    def _max_codes(self, request: api.Request) -> int:
        limit = self._settings.gpt.max_codes + 1  # The stop code counts too.
        if not request.most_seconds:
            return limit
        samples = request.most_seconds * self._settings.mel.sample_rate
        return min(limit, math.ceil(samples / self._settings.samples_per_code))


def aligner(checkpoint: api.Checkpoint) -> api.Align | None:
    """Return a function that aligns a text with audio by a checkpoint's aligner, or None if it has no aligner."""
    if not checkpoint.has("aligner"):
        return None
    frontend = Frontend(checkpoint.config.settings(Settings), checkpoint.assets())
    settings = frontend.settings
    network = with_weights(build_aligner, settings, checkpoint.weights("aligner"), f"'aligner' in {checkpoint.folder}")

    def alignment(text: str, language: str, audio: Tensor, rate: int) -> api.Alignment:
        audio = raise_peak(resample(audio, rate, settings.mel.sample_rate), settings.training.lowest_peak)
        tokens = torch.tensor(frontend.tokenizer.encode(text, language))
        return network.align(tokens, frontend.mels.for_codec(audio).T)

    return alignment
