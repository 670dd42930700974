"""Speaking from an export, a run or a published model."""

import os
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral, Real
from pathlib import Path

import numpy as np
import torch

from dstts.api.speaker import Paced, Speaker
from dstts.audio.loudness import require_loudness
from dstts.devices import choose_device
from dstts.errors import UserError, require_type, suggest
from dstts.nn.sampling import COLDEST, HOTTEST
from dstts.storage.checkpoint import Step, require_step
from dstts.synthesis.documents import read_document, record, require_outputs
from dstts.synthesis.models import open_model
from dstts.synthesis.narration import Narrator, NothingToSay, model_text
from dstts.synthesis.script import LONGEST_SPOKEN, Script, ScriptWriter
from dstts.synthesis.speech import Speech, joined
from dstts.synthesis.voice_choice import References, VoiceChoice
from dstts.synthesis.voices import Voice
from dstts.text.lexicon import Lexicon

__all__ = ["NothingToSay", "Synthesizer", "load", "require_speakable", "require_speed"]

LONGEST_TEXT = 300_000  # characters, or some five hours. The audio is held in memory.
SLOWEST = 0.25
FASTEST = 4.0
_BY_DURATIONS = 0.5, 1.5  # A token lasts at least one frame, so a model cannot get much faster by itself.
# oneDNN and torch would each keep a CPU's kernels for a thousand shapes, and nearly every sentence has new ones.
_NO_KERNEL_CACHE = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0", "LRU_CACHE_CAPACITY": "1"}

Place = str | os.PathLike[str]
Pronunciations = Place | Mapping[str, str] | Lexicon
OnSentence = Callable[[int, int], object]


class Synthesizer:
    """A model that speaks. Get one from `dstts.load`."""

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
        """List the languages. The first is the default for a voice without one of its own."""
        return list(self._speaker.languages)

    def has_voice(self, name: str) -> bool:
        """Tell whether a name is one of `voices`, or a blend of them that the model can make."""
        return self._voices.has(name)

    def language_of(self, voice: References | None = None) -> str:
        """Return the language that a voice speaks unless it is given another."""
        return self._voices.language_of(voice)

    def read(
        self,
        text: str,
        *,
        language: str | None = None,
        voice: References | None = None,
        lexicon: Pronunciations | None = None,
    ) -> list[str]:
        """Return the pieces that `speak` would say, as the model reads them."""
        require_speakable(text)
        code = self._language(language, voice)
        return list(self._readings(self._script(text, code, lexicon), code))

    def read_file(
        self,
        file: Place,
        *,
        language: str | None = None,
        voice: References | None = None,
        lexicon: Pronunciations | None = None,
    ) -> list[str]:
        """Return the pieces that `speak_file` would say, as the model reads them."""
        code = self._language(language, voice)
        script = self._script(read_document(_path("file", file)), code, lexicon, is_document=True)
        return list(self._readings(script, code))

    def clone(self, references: References, *, transcript: str | None = None) -> Voice:
        """Return a voice to use again, or to save. A language model needs the words of each reference."""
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
        """Say a text, sentence by sentence.

        `voice` is one of `voices`, or what to imitate: files, `(array, rate)`, or the result of `clone`. `temperature`
        replaces the model's own; at 0 it always takes the likeliest sound. The same arguments give the same audio.
        `on_sentence` is told how many sentences are done, and how many there are. `loudness` is in LUFS.
        """
        require_speakable(text)
        require_loudness(loudness)
        narrator = self._narrator(voice, language, temperature, speed, seed, on_sentence)
        script = self._script(text, narrator.language, lexicon, speed)
        return joined(list(narrator.narrate(script)), loudness)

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
    ) -> Iterator[Speech]:
        """Yield what `speak` returns, a sentence at a time. Each is made when it is asked for."""
        require_speakable(text)
        narrator = self._narrator(voice, language, temperature, speed, seed, on_sentence)
        return narrator.narrate(self._script(text, narrator.language, lexicon, speed))

    def speak_file(
        self,
        file: Place,
        out: Place,
        *,
        subtitles: Place | None = None,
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
        """Read a plain text or Markdown file into one recording, in memory that does not grow with the audio."""
        source = _path("file", file)
        recording = _path("out", out)
        subtitle_file = None if subtitles is None else _path("subtitles", subtitles)
        require_outputs(recording, subtitle_file, loudness, overwrite, inputs=[source, lexicon, voice])
        narrator = self._narrator(voice, language, temperature, speed, seed, on_sentence)
        script = self._script(read_document(source), narrator.language, lexicon, speed, is_document=True)
        # Reading every piece finds a mistake on the last page now, and not after hours.
        if not sum(1 for _ in self._readings(script, narrator.language)):
            raise NothingToSay(f"{source} holds nothing that the model can pronounce.")
        record(narrator.narrate(script), self.sample_rate, recording, subtitle_file, loudness, overwrite)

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
        if temperature is not None and not 0 <= temperature <= HOTTEST:
            raise UserError(f"the temperature must be 0 or more, and at most {HOTTEST:g}, not {temperature}.")
        if temperature:
            temperature = max(float(temperature), COLDEST)
        if not -(2**63) <= seed < 2**64:
            raise UserError(f"the seed must fit into 64 bits, and {seed} does not.")
        own_speed = self._own_speed(speed)
        return Narrator(
            speaker=self._speaker.at_speed(own_speed) if isinstance(self._speaker, Paced) else self._speaker,
            language=self._language(language, voice),
            voice=self._voices.resolve(voice),
            temperature=temperature,
            generator=torch.Generator().manual_seed(int(seed)),
            speed=speed,
            stretch=speed / own_speed,
            on_sentence=on_sentence,
        )

    def _own_speed(self, speed: float) -> float:
        """Return the part of a speed that the model applies to its durations."""
        return float(np.clip(speed, *_BY_DURATIONS)) if isinstance(self._speaker, Paced) else 1.0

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
            longest_spoken=round(LONGEST_SPOKEN * min(1.0, self._own_speed(speed))),
            is_document=is_document,
        )
        return writer.script(text)

    def _readings(self, script: Script, language: str) -> Iterator[str]:
        for item in script:
            if not isinstance(item, str):
                continue
            if reading := self._speaker.reading(model_text(self._speaker, item, language), language):
                yield reading


def _path(name: str, given: Place) -> Path:
    require_type(name, given, str | os.PathLike, "a path")
    return Path(given)


def require_speakable(text: str) -> None:
    require_type("text", text, str, "a string")
    if len(text) > LONGEST_TEXT:
        raise UserError(
            f"the text has {len(text):,} characters, and at most {LONGEST_TEXT:,} are said at once. Split it."
        )


def require_speed(speed: float) -> None:
    require_type("speed", speed, Real, "a number")
    if not SLOWEST <= speed <= FASTEST:
        raise UserError(f"the speed must be between {SLOWEST:g} and {FASTEST:g}, not {speed}.")


def load(folder: Place, *, device: str | None = None, vocoder: Place | None = None, step: Step = None) -> Synthesizer:
    """Open an export, a run, or anything that `model.base` takes. The device defaults to a GPU if there is one.

    Of a run it takes `step`, or else the best checkpoint, or else the newest. A Tacotron speaks through `vocoder`, a
    WaveRNN with the same mel settings, or else through Griffin-Lim.
    """
    require_type("folder", folder, str | os.PathLike, "a path")
    require_type("device", device, str | torch.device | None, "a name such as 'cuda'")
    require_type("vocoder", vocoder, str | os.PathLike | None, "a path")
    require_step(step)
    for variable, value in _NO_KERNEL_CACHE.items():
        os.environ.setdefault(variable, value)
    through = None if vocoder is None else os.fspath(vocoder)
    return Synthesizer(*open_model(os.fspath(folder), choose_device(device), through, step))
