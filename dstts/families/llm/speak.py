"""Speaking: the model goes on from a prompt with the tokens that each slot allows, and the codec decodes them."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from safetensors.torch import load
from torch import Tensor

from dstts import api
from dstts.api.lm import Codec, causal_lm, open_codec
from dstts.api.nn import choose_code, for_inference
from dstts.api.text import Readability, can_phonemize, transcript_of
from dstts.families.llm.bases import BASES, TOKENIZER, VOICES
from dstts.families.llm.config import Decoding
from dstts.families.llm.data import SHORTEST_CLIP
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import ModelMetadata, build_vocabulary


class Voice(NamedTuple):
    """A name, or a reference that the model takes for the beginning of its own speech."""

    name: str = ""
    transcript: str = ""
    audio: Tensor | None = None


class LlmSpeaker:
    runs_away = True

    def __init__(self, model: api.Model, device: torch.device) -> None:
        if not model.speaks:
            raise api.UserError(f"{model.source} does not speak yet. Train it with `family: llm` and a model.codec.")
        self._model = model = model.with_recordings()
        self._device = device
        self._settings = settings = BASES.settings_of(model)
        if "row" in model.config:
            self._facts = ModelMetadata.model_validate(model.config)
            tokenizer = model.file(TOKENIZER)
        else:
            self._facts, files = build_vocabulary(settings, model)
            tokenizer = files[TOKENIZER]
        facts = self._facts
        self._maker = SequenceBuilder(settings.layout, facts, tokenizer)
        self._max_tokens = facts.max_tokens(settings)
        self._reference: tuple[Tensor, Tensor] | None = None  # the last one, and its codes
        self.sample_rate = facts.geometry.output_rate
        self.imitates = settings.layout.clones
        self.languages: Sequence[str] = facts.languages
        self.longest_sentence = facts.longest_sentence
        self.trained_speakers: Sequence[str] = model.config.get("trained_speakers", ())
        sounds = load(model.file(VOICES)) if self.imitates and any(facts.voices.values()) else {}
        self.voices: Mapping[str, Voice] = {
            name: Voice(name, transcript, sounds.get(str(index)))
            for index, (name, transcript) in enumerate(facts.voices.items())
        }

    @cached_property
    def _lm(self) -> Any:
        """In 16 bits on every device: a token takes as long as reading the weights."""
        build = partial(causal_lm, self._facts.architecture)
        model = self._model
        return for_inference(build, model.weights, str(model.source), self._device, torch.bfloat16)

    @cached_property
    def _codec(self) -> Codec:
        return open_codec(str(self._settings.codec), self._facts.geometry).to(self._device)

    def knows(self, language: str) -> bool:
        """No row names its language, so only the phonemes set a limit."""
        return self._settings.layout.text != "phonemes" or can_phonemize(language)

    def reading(self, sentence: str, language: str) -> str:
        if self._settings.layout.text == "phonemes":
            Readability(self.languages, keeps_tones=True).require(sentence, language)
        return self._maker.reading(sentence, language)

    def clone(self, recordings: Sequence[api.AudioFile]) -> Voice:
        """From as many whole recordings as fit into half a row, since a cut one would lose its transcript."""
        if not self.imitates:
            return next(iter(self.voices.values()))
        geometry = self._facts.geometry
        chosen = list[api.AudioFile]()
        most = self._max_tokens / 2 / geometry.codebooks * geometry.hop / geometry.input_rate
        for recording in recordings:
            if recording.seconds >= SHORTEST_CLIP and sum(each.seconds for each in [*chosen, recording]) <= most:
                chosen.append(recording)
        if not chosen:
            path = recordings[0].path
            seconds = recordings[0].seconds
            raise api.UserError(f"{path} lasts {seconds:.2f} s. A voice needs {SHORTEST_CLIP} to {most:.0f} s.")
        audio = torch.cat([api.reference_audio(each, geometry.input_rate, most) for each in chosen])
        return Voice("", " ".join(transcript_of(each, self._device) for each in chosen), audio)

    @torch.no_grad()
    def say(
        self,
        sentence: str,
        language: str,
        voice: Voice,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> api.Utterance:
        maker = self._maker
        geometry = self._facts.geometry
        decoding = self._settings.decoding
        reading = self.reading(sentence, language)
        if not reading:
            return api.Utterance(torch.zeros(0), True)
        if voice.audio is None:
            prompt = maker.prompt(reading, voice.name)
        else:
            space = "" if reading.startswith("<|") else " "  # NeuTTS puts none before an emotion such as <|SAD|>.
            prompt = maker.prompt(f"{maker.reading(voice.transcript, language)}{space}{reading}", voice.name)
            prompt += maker.speech_tokens(self._codes_of(voice.audio)).tolist()
        frames = (self._max_tokens - len(prompt) - 1) // geometry.codebooks
        if frames < 1:
            raise api.UserError(f"the text and the voice take {len(prompt)} tokens, which leaves no room for speech.")
        if most_seconds:
            frames = min(frames, geometry.max_frames(most_seconds * geometry.input_rate))
        if temperature is not None:
            decoding = decoding.model_copy(update={"temperature": temperature})
        codes, finished = generate(self._lm, maker, prompt, frames, decoding, generator)
        codec = self._codec  # Loading it draws numbers too.
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):  # SNAC decodes with noise.
            torch.manual_seed(int(torch.randint(2**31, (), generator=generator)))
            return api.Utterance(codec.decode(codes.to(self._device)).cpu(), finished)

    def _codes_of(self, audio: Tensor) -> Tensor:
        if self._reference is None or self._reference[0] is not audio:
            self._reference = (
                audio,
                self._maker.drop_repeats(self._codec.encode(audio.to(self._device, torch.float32)).cpu()),
            )
        return self._reference[1]


def generate(
    lm: Any, maker: SequenceBuilder, prompt: list[int], frames: int, decoding: Decoding, generator: torch.Generator
) -> tuple[Tensor, bool]:
    """(frames, slots) of codes, and whether the model has stopped by itself. Transformers keeps the cache."""
    slots = maker.geometry.codebooks
    size = maker.geometry.codebook_size
    codes = list[int]()

    def choose(tokens: Tensor, logits: Tensor) -> Tensor:
        slot = len(codes) % slots
        first = maker.first_code + slot * size
        allowed = [logits[0, first : first + size]]
        if codes and slot == 0:  # Only between two frames may it stop.
            allowed.append(logits[0, maker.stop_token, None])
        # On the CPU, so that a seed draws alike on every device.
        codes.append(choose_code(torch.cat(allowed).float().cpu(), codes[slot::slots], decoding, generator))
        chosen = torch.full_like(logits, -torch.inf)
        chosen[0, first + codes[-1] if codes[-1] < size else maker.stop_token] = 0
        return chosen

    tokens = torch.tensor([prompt], device=lm.device)
    limits = {"max_new_tokens": frames * slots + 1, "eos_token_id": maker.stop_token, "pad_token_id": maker.stop_token}
    lm.generate(tokens, attention_mask=torch.ones_like(tokens), logits_processor=[choose], use_cache=True, **limits)
    return torch.tensor(codes[:-1]).view(-1, slots), codes[-1] == size
