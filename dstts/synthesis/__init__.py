"""Generate speech with an export, a training run or a published model."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dstts.api.speaker import Paced, Speaker
from dstts.audio.loudness import require_loudness
from dstts.devices import choose_device
from dstts.errors import UserError, require_type, suggest
from dstts.nn.sampling import MAX_TEMPERATURE, MIN_TEMPERATURE
from dstts.storage.checkpoint import Step, require_step
from dstts.synthesis.documents import read_document, record, require_outputs
from dstts.synthesis.models import open_model
from dstts.synthesis.narration import Narrator, NothingToSay, model_text, nothing_to_say
from dstts.synthesis.script import LONGEST_SPOKEN, Script, ScriptWriter, pieces_of
from dstts.synthesis.speech import Speech, joined
from dstts.synthesis.voice_choice import References, VoiceChoice
from dstts.synthesis.voices import Voice
from dstts.text.lexicon import Lexicon
from dstts.text.pauses import Pause

__all__ = ["NothingToSay", "Synthesizer", "load", "require_speakable", "require_speed"]

LONGEST_TEXT = 300_000  # characters, which is about five hours. The limit exists because the audio is held in memory.
SLOWEST = 0.25
FASTEST = 4.0
# A token lasts at least one frame, so scaling durations works only in this range. Time-stretching does the rest.
_NATIVE_SPEEDS = 0.5, 1.5
# oneDNN and torch would each cache CPU kernels for a thousand input shapes, and nearly every sentence has new shapes.
# A few kernels must stay, or a language model would compile its bf16 matrix products again for every token.
_SMALL_KERNEL_CACHE = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "32", "LRU_CACHE_CAPACITY": "1"}

AnyPath = str | os.PathLike[str]
Pronunciations = AnyPath | Mapping[str, str] | Lexicon
OnSentence = Callable[[int, int], object]


class Synthesizer:
    """Turn text into speech with a loaded model. `dstts.load` returns one."""

    def __init__(self, speaker: Speaker, lexicon: Lexicon | None = None) -> None:
        self._speaker = speaker
        self._lexicon = Lexicon.of(lexicon)
        self._voices = VoiceChoice(speaker)

    @property
    def sample_rate(self) -> int:
        return self._speaker.sample_rate

    @property
    def voices(self) -> list[str]:
        """List the trained speakers. The first, who had the most audio, is the default."""
        return list(self._speaker.voices)

    @property
    def languages(self) -> list[str]:
        """List the model's languages. The first is the default for a voice that has no language of its own."""
        return list(self._speaker.languages)

    def has_voice(self, name: str) -> bool:
        """Return whether a name is one of the model's voices, or a blend of them that the model supports."""
        return self._voices.has(name)

    def language_of(self, voice: References | None = None) -> str:
        """Return the default language of a voice."""
        return self._voices.language_of(voice)

    def read(
        self,
        text: str,
        *,
        language: str | None = None,
        voice: References | None = None,
        lexicon: Pronunciations | None = None,
    ) -> list[str]:
        """Return the normalised text or phonemes of each sentence that `speak` would generate, without any audio."""
        require_speakable(text)
        code = self._language(language, voice)
        return list(self._readings(self._script(text, code, lexicon), code))

    def read_file(
        self,
        file: AnyPath,
        *,
        language: str | None = None,
        voice: References | None = None,
        lexicon: Pronunciations | None = None,
    ) -> list[str]:
        """Return the normalised text or phonemes of each sentence that `speak_file` would generate."""
        code = self._language(language, voice)
        script = self._script(read_document(_path("file", file)), code, lexicon, is_document=True)
        return list(self._readings(script, code))

    def clone(self, references: References, *, transcript: str | None = None) -> Voice:
        """Clone a voice from recordings, to reuse or save. A codec language model needs their transcripts."""
        require_type("transcript", transcript, str | None, "a string")
        return self._voices.clone(references, transcript)

    def speak(
        self,
        text: str,
        *,
        voice: References | None = None,
        language: str | None = None,
        temperature: float | None = None,
        speed: float = 1.0,
        seed: int = 0,
        on_sentence: OnSentence | None = None,
        lexicon: Pronunciations | None = None,
        loudness: float | None = None,
    ) -> Speech:
        """Generate the speech for a text of any number of sentences.

        `voice` is one of `voices`, or what to imitate: files, `(array, rate)`, or the result of `clone`. `temperature`
        overrides the model's default, and 0 means greedy decoding. The same arguments give the same audio.
        `on_sentence` is called with the number of finished sentences and their total. `loudness` is in LUFS.
        """
        require_speakable(text)
        require_loudness(loudness)
        narrator = self._narrator(voice, language, temperature, speed, seed, on_sentence)
        (pieces,) = narrator.narrate([self._script(text, narrator.language, lexicon, speed)])
        return joined(list(pieces), loudness)

    def speak_batch(self, texts: Iterable[str], **options: Any) -> list[Speech]:
        """Generate several texts in batches, and return for each what `speak` returns with the same options."""
        texts = _listed_texts(texts)
        require_speakable("".join(texts))
        return list(self.speak_each(texts, **options))

    def speak_each(
        self,
        texts: Iterable[str],
        *,
        voice: References | None = None,
        language: str | None = None,
        temperature: float | None = None,
        speed: float = 1.0,
        seed: int = 0,
        on_sentence: OnSentence | None = None,
        lexicon: Pronunciations | None = None,
        loudness: float | None = None,
    ) -> Iterator[Speech]:
        """Check all texts, and then yield the results of `speak_batch` one at a time, so that little audio is held."""
        require_loudness(loudness)
        narrator = self._narrator(voice, language, temperature, speed, seed, on_sentence)
        pronunciations = Lexicon.of(lexicon)
        scripts = [self._script(text, narrator.language, pronunciations, speed) for text in _listed_texts(texts)]
        # An empty text near the end should not cost the work on all the others.
        for index, script in enumerate(scripts):
            has_pause_tag = any(isinstance(item, Pause) and item.tagged for item in script)
            if not has_pause_tag and not any(self._readings(script, narrator.language)):
                raise NothingToSay(f"texts[{index}]: {nothing_to_say(script)}")
        return (joined(list(pieces), loudness) for pieces in narrator.narrate(scripts))

    def stream(
        self,
        text: str,
        *,
        voice: References | None = None,
        language: str | None = None,
        temperature: float | None = None,
        speed: float = 1.0,
        seed: int = 0,
        on_sentence: OnSentence | None = None,
        lexicon: Pronunciations | None = None,
        takes_turns: bool = False,
    ) -> Iterator[Speech]:
        """Yield the audio that `speak` would return in pieces, generating only a little ahead.

        A piece is a sentence, or a part of one if the model can decode in chunks. With `takes_turns`, an empty piece
        follows each round of decoding that has no new audio, so that one thread can serve many streams as one batch.
        """
        require_speakable(text)
        narrator = self._narrator(voice, language, temperature, speed, seed, on_sentence)
        script = self._script(text, narrator.language, lexicon, speed)
        (pieces,) = narrator.narrate([script], streaming=True)
        return (piece for piece in pieces if takes_turns or len(piece.audio))

    def speak_file(
        self,
        file: AnyPath,
        out: AnyPath,
        *,
        subtitles: AnyPath | None = None,
        overwrite: bool = False,
        voice: References | None = None,
        language: str | None = None,
        temperature: float | None = None,
        speed: float = 1.0,
        seed: int = 0,
        on_sentence: OnSentence | None = None,
        lexicon: Pronunciations | None = None,
        loudness: float | None = None,
    ) -> None:
        """Generate one audio file from a plain text or Markdown file, without holding the audio in memory."""
        source = _path("file", file)
        recording = _path("out", out)
        subtitle_file = None if subtitles is None else _path("subtitles", subtitles)
        require_outputs(recording, subtitle_file, loudness, overwrite, inputs=[source, lexicon, voice])
        narrator = self._narrator(voice, language, temperature, speed, seed, on_sentence)
        script = self._script(read_document(source), narrator.language, lexicon, speed, is_document=True)
        # Normalising every piece first reports a mistake on the last page now, and not after hours.
        if not sum(1 for _ in self._readings(script, narrator.language)):
            raise NothingToSay(f"{source} holds nothing that the model can pronounce.")
        (pieces,) = narrator.narrate([script])
        record(pieces, self.sample_rate, recording, subtitle_file, loudness, overwrite)

    def _narrator(
        self,
        voice: References | None,
        language: str | None,
        temperature: float | None,
        speed: float,
        seed: int,
        on_sentence: OnSentence | None,
    ) -> Narrator:
        require_type("temperature", temperature, Real | None, "a number")
        require_type("seed", seed, Integral, "a whole number")
        require_type("on_sentence", on_sentence, Callable | None, "a function")
        require_speed(speed)
        if temperature is not None and not 0 <= temperature <= MAX_TEMPERATURE:
            raise UserError(f"the temperature must be 0 or more, and at most {MAX_TEMPERATURE:g}, not {temperature}.")
        if temperature:
            temperature = max(float(temperature), MIN_TEMPERATURE)
        if not -(2**63) <= seed < 2**64:
            raise UserError(f"the seed must fit into 64 bits, and {seed} does not.")
        native_speed = self._native_speed(speed)
        return Narrator(
            speaker=self._speaker.at_speed(native_speed) if isinstance(self._speaker, Paced) else self._speaker,
            language=self._language(language, voice),
            voice=self._voices.resolve(voice),
            temperature=temperature,
            seed=int(seed),
            speed=speed,
            stretch=speed / native_speed,
            on_sentence=on_sentence,
        )

    def _native_speed(self, speed: float) -> float:
        """Return the part of a speed-up that the model applies itself, by scaling its predicted durations."""
        return float(np.clip(speed, *_NATIVE_SPEEDS)) if isinstance(self._speaker, Paced) else 1.0

    def _language(self, language: str | None, voice: References | None) -> str:
        require_type("language", language, str | None, "a code such as 'en'")
        language = (language or self.language_of(voice)).lower()
        if not self._speaker.knows(language):
            raise UserError(f"the model does not speak '{language}'. {suggest(language, self.languages)}")
        return language

    def _script(
        self, text: str, language: str, lexicon: Pronunciations | None, speed: float = 1.0, is_document: bool = False
    ) -> Script:
        writer = ScriptWriter(
            language=language,
            lexicon=self._lexicon | Lexicon.of(lexicon),
            longest_written=self._speaker.longest_sentence,
            longest_spoken=round(LONGEST_SPOKEN * min(1.0, self._native_speed(speed))),
            is_document=is_document,
        )
        return writer.script(text)

    def _readings(self, script: Script, language: str) -> Iterator[str]:
        texts = (model_text(self._speaker, piece, language) for piece in pieces_of(script))
        return filter(None, (self._speaker.reading(text, language) for text in texts))


def _path(name: str, given: AnyPath) -> Path:
    require_type(name, given, str | os.PathLike, "a path")
    return Path(given)


def _listed_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise UserError(f"texts must be a list of strings, not {type(texts).__name__}. For one text, call `speak`.")
    listed = list(texts)
    for text in listed:
        require_speakable(text)
    return listed


def require_speakable(text: str) -> None:
    """Raise an error unless a text is a string that is short enough for its audio to be held in memory."""
    require_type("text", text, str, "a string")
    if len(text) > LONGEST_TEXT:
        raise UserError(
            f"the text has {len(text):,} characters, and at most {LONGEST_TEXT:,} are said at once. Split it."
        )


def require_speed(speed: float) -> None:
    require_type("speed", speed, Real, "a number")
    if not SLOWEST <= speed <= FASTEST:
        raise UserError(f"the speed must be between {SLOWEST:g} and {FASTEST:g}, not {speed}.")


def load(
    folder: AnyPath, *, device: str | None = None, vocoder: AnyPath | None = None, step: Step = None
) -> Synthesizer:
    """Load an export, a run, or any model that `model.base` accepts. The device defaults to a GPU if there is one.

    From a run, it loads the checkpoint of `step`, or else the best one, or else the newest. A Tacotron uses `vocoder`,
    which is a WaveRNN with the same mel settings, or else Griffin-Lim.
    """
    require_type("folder", folder, str | os.PathLike, "a path")
    require_type("device", device, str | torch.device | None, "a name such as 'cuda'")
    require_type("vocoder", vocoder, str | os.PathLike | None, "a path")
    require_step(step)
    for variable, value in _SMALL_KERNEL_CACHE.items():
        os.environ.setdefault(variable, value)
    vocoder_path = None if vocoder is None else os.fspath(vocoder)
    return Synthesizer(*open_model(os.fspath(folder), choose_device(device), vocoder_path, step))
