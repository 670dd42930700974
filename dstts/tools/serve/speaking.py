"""From a request to encoded audio. All that is slow here runs on the model's thread."""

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
    """A model with the server's voices, lexicon and limits."""

    def __init__(self, synthesizer: Synthesizer, voices: VoiceTable, lexicon: Lexicon, longest_text: int) -> None:
        self.voices = voices
        self.languages = synthesizer.languages
        self.longest_text = longest_text
        self._synthesizer = synthesizer
        self._lexicon = lexicon

    def warm_up(self) -> None:
        """Load what the first request would wait for: lazy weights, and the front end of each voice's language."""
        # A model that reads no phonemes should refuse them now, and not in the middle of a call.
        in_phonemes = [word for word, said in self._lexicon.entries.items() if said.startswith("/")]
        if in_phonemes:
            self._synthesizer.read(in_phonemes[0], lexicon=self._lexicon)
        with warnings.catch_warnings(action="ignore", category=UserWarning), suppress(NothingToSay):
            self._synthesizer.speak(_WARM_UP_TEXT, voice=self.voices.find(None), lexicon=self._lexicon)
        for language in dict.fromkeys(self.voices.languages.values()):
            try:
                self._synthesizer.read(_WARM_UP_TEXT, language=language)
            except UserError as error:  # The other voices still work.
                warnings.warn(f"requests in the language '{language}' will be refused: {error}", stacklevel=1)

    def answer(self, wanted: SpeechRequest) -> Chunks:
        """Check a request at once, and return a generator that speaks one piece of its text in each step."""
        if len(wanted.input) > self.longest_text:
            raise UserError(f"the input has {len(wanted.input):,} characters, and may have {self.longest_text:,}.")
        voice = self.voices.find(wanted.voice_name)
        rate = FORMATS[wanted.response_format].choose_rate(wanted.sample_rate, self._synthesizer.sample_rate)
        return self._encoded(wanted, voice, rate)

    def _encoded(self, wanted: SpeechRequest, voice: str | Voice, rate: int) -> Chunks:
        format = FORMATS[wanted.response_format]
        encoder = None
        with ExitStack() as stack:
            for piece, is_last in self._pieces(wanted, voice):
                if encoder is None:
                    whole = is_last or format.needs_length or not wanted.stream
                    encoder = stack.enter_context(closing(Encoder(format, rate, whole)))
                encoder.add(piece, wanted.volume_multiplier)
                if not is_last:
                    yield Chunk(encoder.take(), is_last=False)
            assert encoder is not None, "even a text without words has a piece"
            encoder.finish()
            while True:
                yield Chunk(*encoder.read())

    def _pieces(self, wanted: SpeechRequest, voice: str | Voice) -> Iterator[tuple[Speech, bool]]:
        """Yield each piece of speech, and whether it is known to be the last."""
        language = wanted.chosen_language or self._synthesizer.language_of(voice)
        length = _spoken_length(wanted.input, language)
        self._require_short_enough(wanted, length)
        # A later sentence that the model cannot read should get status 400, and not break the answer off.
        self._synthesizer.read(wanted.input, language=language, lexicon=self._lexicon)
        is_all_said = False

        def note_progress(done: int, total: int) -> None:
            nonlocal is_all_said
            is_all_said = done == total

        options = wanted.model_dump(include={"temperature", "speed", "seed"})
        try:
            pieces = self._synthesizer.stream(
                wanted.input,
                voice=voice,
                language=language,
                lexicon=self._lexicon,
                on_sentence=note_progress,
                **options,
            )
            for piece in pieces:
                # Only pauses can follow the last sentence, so looking ahead is cheap.
                while is_all_said and (following := next(pieces, None)):
                    yield piece, False
                    piece = following
                yield piece, is_all_said
        except NothingToSay:
            # If it was given words and made no sound, silence would hide that. Bare Markdown never reaches it.
            if is_all_said and length and any(map(str.isalnum, wanted.input)):
                raise
            rate = self._synthesizer.sample_rate
            yield Speech(np.zeros(round(WORDLESS_SECONDS * rate), np.float32), rate), True

    def _require_short_enough(self, wanted: SpeechRequest, length: int) -> None:
        """Allow a second of audio for each character of the limit. Numbers and pauses can ask for much more."""
        require_speed(wanted.speed)
        seconds = length / _CHARACTERS_PER_SECOND / wanted.speed + pauses.tagged_seconds(wanted.input)
        if seconds > self.longest_text:
            problem = f"the audio would last about {seconds:,.0f} s, and may last {self.longest_text:,} s."
            raise UserError(f"{problem} Split the input.")


def _spoken_length(text: str, language: str) -> int:
    """Count the characters of the words that are said, with a space after each."""
    without_tags = pauses.TAG.sub(" ", pauses.without_ssml_root(text))
    return sum(len(word) + 1 for word in re.findall(r"[^\W_]+", spoken(without_tags, language)))
