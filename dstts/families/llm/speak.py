"""Generate speech with a codec language model: it continues a prompt with audio codes, which the codec decodes."""

from collections.abc import Generator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import torch
from safetensors.torch import load
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dstts import api
from dstts.api.generation import DecodingBatch, Sampler, cached_attention
from dstts.api.lm import Codec, causal_lm, open_codec
from dstts.api.nn import for_inference, use_fast_convolutions
from dstts.api.text import Readability, can_phonemize, transcript_of
from dstts.families.llm.bases import BASES, TOKENIZER, VOICES
from dstts.families.llm.data import SHORTEST_CLIP
from dstts.families.llm.decoder import CodeDecoder, can_batch
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import ModelMetadata, build_vocabulary


class Voice(NamedTuple):
    """Hold a speaker's name, or a reference recording with its transcript, which the model continues from."""

    name: str = ""
    transcript: str = ""
    audio: Tensor | None = None


class LlmSpeaker(api.BatchSpeaker):
    """Generate batches of sentences with an exported or published codec language model."""

    runs_away = True

    def __init__(self, model: api.Model, device: torch.device) -> None:
        if not model.speaks:
            raise api.UserError(f"{model.source} has no audio tokens. Train it with `family: llm` and a model.codec.")
        self._model = model = model.with_recordings()
        self._device = device
        self._settings = settings = BASES.settings_of(model)
        if "row" in model.config:
            metadata = ModelMetadata.model_validate(model.config)
            tokenizer = model.file(TOKENIZER)
        else:
            metadata, files = build_vocabulary(settings, model)
            tokenizer = files[TOKENIZER]
        self._architecture = metadata.architecture
        self._geometry = metadata.geometry
        self._builder = SequenceBuilder(settings.layout, metadata, tokenizer)
        self._max_tokens = metadata.max_tokens(settings)
        self._reference_codes = WeakIdKeyDictionary()  # by the tensor that holds a reference's audio
        self.sample_rate = metadata.geometry.output_rate
        self.imitates = settings.layout.clones
        self.languages: Sequence[str] = metadata.languages
        self.longest_sentence = metadata.longest_sentence
        self.trained_speakers: Sequence[str] = model.config.get("trained_speakers", ())
        sounds = load(model.file(VOICES)) if self.imitates and any(metadata.voices.values()) else {}
        self.voices: Mapping[str, Voice] = {
            name: Voice(name, transcript, sounds.get(str(index)))
            for index, (name, transcript) in enumerate(metadata.voices.items())
        }

    @cached_property
    def _decoder(self) -> CodeDecoder:
        """Load the language model's weights in 16 bits on every device, since decoding is bound by memory bandwidth."""
        options = {"attn_implementation": cached_attention()} if self._is_batched else {}
        build = partial(causal_lm, self._architecture, **options)
        lm = for_inference(build, self._model.weights, str(self._model.source), self._device, torch.bfloat16)
        special_ids = self._builder.first_code, self._builder.stop_token
        decoder = CodeDecoder(lm, *special_ids, self._geometry.codebooks, self._geometry.codebook_size)
        if self._is_batched:
            decoder.use_fastest_layers()
        return decoder

    @cached_property
    def _batch(self) -> DecodingBatch:
        return DecodingBatch(self._decoder, self._settings.decoding, self._device)

    @cached_property
    def _is_batched(self) -> bool:
        return can_batch(self._architecture, self._max_tokens)

    @cached_property
    def _codec(self) -> Codec:
        codec = open_codec(str(self._settings.codec), self._geometry)
        if codec.context:  # Such a codec's decoder is convolutional.
            use_fast_convolutions(codec.network.decoder)
        return codec.to(self._device)

    def knows(self, language: str) -> bool:
        """Return whether the model accepts a language: it always does, unless it reads phonemes and no phonemizer fits.

        The prompt has no language tag, so nothing else limits the languages.
        """
        return self._settings.layout.text != "phonemes" or can_phonemize(language)

    def reading(self, sentence: str, language: str) -> str:
        if self._settings.layout.text == "phonemes":
            Readability(self.languages, keeps_tones=True).require(sentence, language)
        return self._builder.reading(sentence, language)

    def clone(self, recordings: Sequence[api.AudioFile]) -> Voice:
        """Build a voice-cloning prompt by joining reference recordings and their transcripts.

        It takes as many whole recordings as fit into half of the context, since a cut one would not match its
        transcript. A model that cannot clone returns its first stored voice instead.
        """
        if not self.imitates:
            return next(iter(self.voices.values()))
        chosen = list[api.AudioFile]()
        max_frames = self._max_tokens / 2 / self._geometry.codebooks
        limit = max_frames * self._geometry.hop / self._geometry.input_rate
        for recording in recordings:
            if recording.seconds >= SHORTEST_CLIP and sum(each.seconds for each in [*chosen, recording]) <= limit:
                chosen.append(recording)
        if not chosen:
            problem = f"{recordings[0].path} lasts {recordings[0].seconds:.2f} s."
            raise api.UserError(f"{problem} A voice needs {SHORTEST_CLIP} to {limit:.0f} s.")
        audio = torch.cat([api.reference_audio(each, self._geometry.input_rate, limit) for each in chosen])
        return Voice("", " ".join(transcript_of(each, self._device) for each in chosen), audio)

    def say_in_steps(self, request: api.Request) -> Generator[api.Draft, None, None]:
        prompt = self._prompt(request)
        if not prompt:
            return
        limit = self._max_new_tokens(request, prompt)
        ids = torch.tensor(prompt).to(self._device)
        if not self._is_batched:
            sampler = Sampler.for_requests(self._settings.decoding, [request], self._device)
            yield self._draft(self._decoder.generate_alone(ids, limit, sampler), request.seed)
            return
        for generated in self._batch.generate(self._decoder.embed_ids(ids), limit, request):
            yield self._draft(generated.tokens, request.seed)

    def _prompt(self, request: api.Request) -> list[int]:
        """Return the token ids of a request's prompt, or none if its text holds nothing to pronounce."""
        voice = request.voice
        text = self.reading(request.sentence, request.language)
        if not text:
            return []
        if voice.audio is None:
            return self._builder.prompt(text, voice.name)
        if voice.audio not in self._reference_codes:
            codes = self._codec.encode(voice.audio.to(self._device, torch.float32)).cpu()
            self._reference_codes[voice.audio] = self._builder.speech_tokens(self._builder.drop_repeats(codes)).tolist()
        transcript = self._builder.reading(voice.transcript, request.language)
        space = "" if text.startswith("<|") else " "  # NeuTTS puts no space before an emotion such as <|SAD|>.
        return self._builder.prompt(f"{transcript}{space}{text}", voice.name) + self._reference_codes[voice.audio]

    def _max_new_tokens(self, request: api.Request, prompt: list[int]) -> int:
        """Return how many tokens a request may generate: a whole number of frames, and then the stop token."""
        frames = (self._max_tokens - len(prompt) - 1) // self._geometry.codebooks
        if frames < 1:
            raise api.UserError(
                f"the text {request.sentence!r:.80} and the voice take {len(prompt)} of the model's {self._max_tokens} "
                "tokens, which leaves no room for speech. Shorten the text or the reference."
            )
        if request.most_seconds:
            frames = min(frames, self._geometry.max_frames(request.most_seconds * self._geometry.input_rate))
        return frames * self._geometry.codebooks + 1

    def _draft(self, codes: list[int], seed: int) -> api.Draft:
        # The last token is left out, since it may be the stop token, or be sampled in its place at the length limit.
        frames = (len(codes) - 1) // self._geometry.codebooks

        def decode(start: int) -> api.Utterance:
            by_frame = torch.tensor(codes[: frames * self._geometry.codebooks]).view(frames, -1)
            audio = self._codec.decode(by_frame.to(self._device), start, seed)
            return api.Utterance(audio.cpu(), codes[-1] == self._geometry.codebook_size)

        return api.Draft(decode, self._codec.final_samples(frames))
