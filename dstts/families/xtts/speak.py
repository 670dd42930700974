"""Speaking: the GPT writes codes one at a time, and the vocoder hears its latents. Also a checkpoint's aligner."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dstts.api.family import Align, Alignment
from dstts.api.speaker import Utterance
from dstts.audio.files import AudioFile, resample
from dstts.audio.mels import raised
from dstts.data.survey import reference_audio
from dstts.errors import UserError, some
from dstts.families.xtts.bases import BASES
from dstts.families.xtts.config import Decoding
from dstts.families.xtts.convert import stock_voices
from dstts.families.xtts.data import Frontend
from dstts.families.xtts.mels import Mels
from dstts.families.xtts.networks import BUILDERS, PREFIXES, SPEAKING, build_aligner
from dstts.families.xtts.networks.attention import LayerCache
from dstts.families.xtts.networks.gpt import Gpt
from dstts.families.xtts.networks.vocoder import to_vocoder_rate
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.text import TOKENIZER, TextTokenizer
from dstts.families.xtts.voices import LONGEST_REFERENCE, SHORTEST_REFERENCE, Cloner, Voice, exported_voices
from dstts.nn.aligner import align
from dstts.nn.sampling import choose_code
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.export import Model
from dstts.storage.meta_init import with_weights
from dstts.storage.tensors import under
from dstts.text.sentences import split_sentences


class XttsSpeaker:
    imitates = runs_away = True

    def __init__(self, model: Model, device: torch.device) -> None:
        self._settings = settings = BASES.settings_of(model)
        self._device = device
        self._tokenizer = TextTokenizer(model.file(TOKENIZER))
        self._gpt, self._vocoder, encoder = (
            with_weights(BUILDERS[name], settings, under(PREFIXES[name], model.weights), str(model.source)).to(device)
            for name in SPEAKING
        )
        self._clone = Cloner(settings, Mels(settings.mel, model.weights["mel_stats"]), self._gpt, encoder)
        self.sample_rate: int = settings.vocoder.sample_rate
        self.languages: Sequence[str] = model.config["languages"]
        self.longest_sentence: int = model.config["longest_sentence"]
        self.voices: Mapping[str, Voice] = stock_voices(model) if model.published else exported_voices(model)

    def knows(self, language: str) -> bool:
        return language_tag(language) in self.languages

    def reading(self, sentence: str, language: str) -> str:
        normalised = self._tokenizer.read(sentence, language)
        known = (each for each in normalised if each == " " or each in self._tokenizer.ids)
        return "".join(known) if self._tokenizer.has_sound(normalised) else ""

    def clone(self, recordings: Sequence[AudioFile]) -> Voice:
        shortest = min(recordings, key=lambda each: each.seconds)
        if shortest.seconds < SHORTEST_REFERENCE:
            raise UserError(f"{shortest.path} lasts {shortest.seconds:.2f} s. A voice needs {SHORTEST_REFERENCE} s.")
        rate = self._settings.mel.sample_rate
        seconds = max(LONGEST_REFERENCE, self._settings.decoding.reference_seconds)
        return self._clone([reference_audio(recording, rate, seconds) for recording in recordings])

    @torch.no_grad()
    def say(
        self,
        sentence: str,
        language: str,
        voice: Voice,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> Utterance:
        tokenizer = self._tokenizer
        settings = self._settings
        tokens = tokenizer.encode_known(sentence, language)
        if len(tokens) > settings.gpt.most_tokens:  # Numbers grow when they are spelt out.
            halves = split_sentences(sentence, max(1, len(sentence) * 2 // 3), language)
            said = [self.say(half, language, voice, temperature, generator, most_seconds) for half in halves]
            return Utterance.joined(said)
        if unspoken := [repr(character) for character in tokenizer.unknown(sentence, language)]:
            warnings.warn(f"the model has no token for {some(unspoken)}, so that is left out.", stacklevel=3)
        if not tokens:
            return Utterance(torch.zeros(0), True)
        # and the stop code
        decoding = settings.decoding
        most = settings.gpt.most_codes + 1
        if temperature is not None:
            decoding = decoding.model_copy(update={"temperature": temperature})
        if most_seconds:
            most = min(most, math.ceil(most_seconds * settings.mel.sample_rate / settings.samples_per_code))
        text = [tokenizer.start, *tokens, tokenizer.stop]
        generated = generate(self._gpt, voice.latents.to(self._device), text, decoding, generator, most)
        frames = to_vocoder_rate(generated.latents, settings)
        audio = self._vocoder(frames[None], voice.speaker.to(self._device)[None])[0].cpu()
        return Utterance(audio, generated.codes[-1] == self._gpt.stop_code)


class Generated(NamedTuple):
    codes: list[int]  # the stop code last, unless the model ran out of positions
    latents: Tensor  # (codes, width)


def generate(
    gpt: Gpt, voice: Tensor, text: list[int], decoding: Decoding, generator: torch.Generator, most: int
) -> Generated:
    """`voice` is (latents, width), and `text` has its start and stop tokens."""
    device = voice.device
    positions = torch.arange(max(most, len(text)), device=device)
    prompt = [voice, gpt.embed_text(torch.tensor(text, device=device), positions[: len(text)])]
    caches = [LayerCache(len(voice) + len(text) + most) for _ in range(gpt.size.layers)]
    codes = [gpt.start_code]
    latents: list[Tensor] = []
    while codes[-1] != gpt.stop_code and len(latents) < most:
        newest = gpt.embed_codes(torch.tensor(codes[-1:], device=device), positions[len(latents), None])
        latents.append(gpt.states(torch.cat([*prompt, newest]), caches)[-1])
        prompt = []
        # On the CPU, so that a seed picks the same codes on every device.
        logits = gpt.mel_head(latents[-1]).float().cpu()
        # Coqui fills its prompt with code 1, which its repetition penalty then counts. Ours agrees with it.
        codes.append(choose_code(logits, [1, *codes], decoding, generator))
    return Generated(codes[1:], torch.stack(latents))


def aligner(checkpoint: Checkpoint) -> Align | None:
    if not checkpoint.has("aligner"):
        return None
    frontend = Frontend(checkpoint.manifest.config["model"], checkpoint.assets())
    settings = frontend.settings
    network = with_weights(build_aligner, settings, checkpoint.weights("aligner"), f"'aligner' in {checkpoint.folder}")

    def alignment(text: str, language: str, audio: Tensor, rate: int) -> Alignment:
        audio = raised(resample(audio, rate, settings.mel.sample_rate), settings.training.lowest_peak)
        tokens = torch.tensor(frontend.tokenizer.encode(text, language))
        return align(network, tokens, frontend.mels.for_codec(audio).T)

    return alignment
