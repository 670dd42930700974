"""Turn a speech request into encoded audio. All slow work here runs on the model's thread."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

import numpy as np

from dstts.errors import UserError
from dstts.synthesis import NothingToSay, Synthesizer, require_speed
from dstts.synthesis.speech import Speech
from dstts.synthesis.voices import Voice
from dstts.text import pauses, spoken
from dstts.text.lexicon import Lexicon
from dstts.tools.serve.encoding import FORMATS, Encoder
from dstts.tools.serve.request import SpeechRequest
from dstts.tools.serve.turns import Chunk, Chunks
from dstts.tools.serve.voices import VoiceTable

WORDLESS_SECONDS = 0.25  # of silence, for a text such as "..."
_CHARACTERS_PER_SECOND = 15  # at a usual pace
_WARM_UP_TEXT = "10"  # Every language reads a number in its own words and script.


class ServedModel:
    """Combine a model with the server's voices, pronunciation lexicon and limits."""

    def __init__(self, synthesizer: Synthesizer, voices: VoiceTable, lexicon: Lexicon, longest_text: int) -> None:
        self.voices = voices
        self.languages = synthesizer.languages
        self.longest_text = longest_text
        self._synthesizer = synthesizer
        self._lexicon = lexicon

    def warm_up(self) -> None:
        """Load the weights and each voice's text front end now, so that the first request need not wait for them."""
        # A model that reads no phonemes should refuse them now, and not in the middle of a call.
        in_phonemes = [word for word, entry in self._lexicon.entries.items() if entry.startswith("/")]
        if in_phonemes:
            self._synthesizer.read(in_phonemes[0], lexicon=self._lexicon)
        with warnings.catch_warnings(action="ignore", category=UserWarning), suppress(NothingToSay):
            self._synthesizer.speak(_WARM_UP_TEXT, voice=self.voices.find(None), lexicon=self._lexicon)
        for language in dict.fromkeys(self.voices.languages.values()):
            try:
                self._synthesizer.read(_WARM_UP_TEXT, language=language)
            except UserError as error:  # The other voices still work.
                warnings.warn(f"requests in the language '{language}' will be refused: {error}", stacklevel=1)

    def answer(self, request: SpeechRequest) -> Chunks:
        """Validate a request at once, and return a generator that does a little of the work in each step."""
        if len(request.input) > self.longest_text:
            raise UserError(f"the input has {len(request.input):,} characters, and may have {self.longest_text:,}.")
        voice = self.voices.find(request.voice_name)
        rate = FORMATS[request.response_format].choose_rate(request.sample_rate, self._synthesizer.sample_rate)
        return self._encoded(request, voice, rate)

    def _encoded(self, request: SpeechRequest, voice: str | Voice, rate: int) -> Chunks:
        format = FORMATS[request.response_format]
        encoder = None
        with ExitStack() as stack:
            for piece, is_last in self._pieces(request, voice):
                if not len(piece.audio):  # This ends the request's turn, so that others can join its batch.
                    yield Chunk(b"", is_last=False)
                    continue
                if encoder is None:
                    whole = is_last or format.needs_length or not request.stream
                    encoder = stack.enter_context(closing(Encoder(format, rate, whole)))
                encoder.add(piece, request.volume_multiplier)
                if not is_last:
                    yield Chunk(encoder.take(), is_last=False)
            assert encoder is not None, "even a text without words has a piece"
            encoder.finish()
            while True:
                yield Chunk(*encoder.read())

    def _pieces(self, request: SpeechRequest, voice: str | Voice) -> Iterator[tuple[Speech, bool]]:
        """Return an iterator that generates a request's speech in chunks, each with a flag that marks the last one."""
        language = request.chosen_language or self._synthesizer.language_of(voice)
        length = _spoken_length(request.input, language)
        require_speed(request.speed)
        # Numbers and pause tags can make the audio for a short text very long.
        seconds = length / _CHARACTERS_PER_SECOND / request.speed + pauses.tagged_seconds(request.input)
        if seconds > self.longest_text:
            raise UserError(
                f"the audio would last about {seconds:,.0f} s, and may last {self.longest_text:,} s. Split the input."
            )
        # A later sentence that the model cannot read should get status 400, and not break the answer off.
        self._synthesizer.read(request.input, language=language, lexicon=self._lexicon)
        is_generated = False

        def note_progress(done: int, total: int) -> None:
            nonlocal is_generated
            is_generated = done == total

        options = request.model_dump(include={"temperature", "speed", "seed"})
        options |= {"on_sentence": note_progress, "takes_turns": True}
        stream = self._synthesizer.stream(
            request.input, voice=voice, language=language, lexicon=self._lexicon, **options
        )

        def marked_pieces() -> Iterator[tuple[Speech, bool]]:
            try:
                for piece in stream:
                    # Only pauses can follow the last sentence, so looking ahead is cheap.
                    while is_generated and (following := next(stream, None)):
                        yield piece, False
                        piece = following
                    yield piece, is_generated
            except NothingToSay:
                # If the model was given words and made no sound, answering with silence would hide that fault.
                if is_generated and length and any(map(str.isalnum, request.input)):
                    raise
                rate = self._synthesizer.sample_rate
                yield Speech(np.zeros(round(WORDLESS_SECONDS * rate), np.float32), rate), True

        return marked_pieces()


def _spoken_length(text: str, language: str) -> int:
    """Count the characters of a text after normalisation, with one space after each word."""
    without_tags = pauses.TAG.sub(" ", pauses.without_ssml_root(text))
    return sum(len(word) + 1 for word in re.findall(r"[^\W_]+", spoken(without_tags, language)))
