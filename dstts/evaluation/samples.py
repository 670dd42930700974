"""The fixed sentences of an evaluation, who says each, and their audio: a model's, or the real speaker's."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from dstts.api.family import Align
from dstts.api.speaker import Speaker
from dstts.api.spec import derive_seed
from dstts.audio.files import AudioFile, window
from dstts.audio.pacing import SLOWEST_PACE, join_sentences, letters, most_seconds
from dstts.config.evaluation import Evaluate
from dstts.data.clips import Clip, Clips
from dstts.errors import ConfigError, UserError, suggest
from dstts.evaluation.records import Kind, Media, Prompt, make_media
from dstts.text.languages import primary_language
from dstts.text.lexicon import Lexicon
from dstts.text.pronunciations import as_written, for_model
from dstts.text.sentences import UNSPACED, split_sentences, spoken_words

REFERENCE_SECONDS = 15
EXAMPLES = 20  # clips of a language, for its pace and its words
REPEATS = 4
CONTENT_WORD_LETTERS = 4
LONGER = 1.5
LONGEST_TEXT = 250
SENTENCES_FOR_UNSEEN = 2
SHORTEST = 0.5  # seconds. Less is padded, since the judges' windows would not fit.


@dataclass(frozen=True)
class EvalItem:
    """A sentence to say, and what it takes to say and to score it."""

    prompt: Prompt
    references: tuple[AudioFile, ...]  # what the speaker sounds like
    recording: AudioFile | None
    pace: float  # seconds a letter
    lexicon: Lexicon | None = None

    def for_model(self, text: str, reads_phonemes: bool = True) -> str:
        """Return the prompt's text, or a part of it, as the model reads it. Scores go by the written words."""
        language = self.prompt.language
        return for_model(Lexicon.of(self.lexicon).apply(text, language), reads_phonemes, language)


class Sample(NamedTuple):
    item: EvalItem
    audio: Tensor
    rate: int
    runaway: bool = False
    recorded: bool = False

    def media(self, aligner: Align | None) -> Media:
        prompt = self.item.prompt
        text = self.item.for_model(prompt.text)
        attention = aligner(text, prompt.language, self.audio, self.rate).attention if aligner else None
        return make_media(self.audio, self.rate, attention)


class _Groups:
    """The clips by speaker or by language. There may be millions, so only those that are asked for are made."""

    def __init__(self, clips: Clips, field: str) -> None:
        self._clips = clips
        self.names, self._places = clips.groups(field)

    def __getitem__(self, name: str) -> Iterator[Clip]:
        found = np.flatnonzero(self._places == self.names.index(name)) if name in self.names else ()
        return (self._clips[int(index)] for index in found)

    def present(self) -> list[str]:
        return [self.names[place] for place in np.unique(self._places)]


class _ItemMaker:
    def __init__(self, held_out: Clips, training: Clips, also_trained: Collection[str]) -> None:
        self.speakers = _Groups(Clips.joined([training, held_out]), "speaker")
        self._languages = _Groups(Clips.joined([held_out, training]), "language")
        self._trained = {*_Groups(training, "speaker").present(), *also_trained}

    def examples(self, language: str) -> list[Clip]:
        return list(islice(self._languages[language], EXAMPLES))

    def item(self, kind: Kind, text: str, speaker: str, language: str, recording: AudioFile | None = None) -> EvalItem:
        references: list[AudioFile] = []
        for clip in self.speakers[speaker]:
            if sum(each.seconds for each in references) >= REFERENCE_SECONDS:
                break
            if clip.audio != recording:
                references.append(replace(clip.audio, transcript=clip.text))
        prompt = _prompt(kind, text, speaker, language, speaker in self._trained)
        heard = tuple(references) or ((replace(recording, transcript=text),) if recording else ())
        return EvalItem(prompt, heard, recording, self.pace(language))

    def pace(self, language: str) -> float:
        examples = self.examples(language)
        count = sum(letters(clip.text, language) for clip in examples)
        return sum(clip.audio.seconds for clip in examples) / count if count else SLOWEST_PACE


def choose_items(
    settings: Evaluate, held_out: Clips, training: Clips, also_trained: Collection[str] = ()
) -> list[EvalItem]:
    """They depend on the config and the data alone, so that checkpoints can be compared."""
    maker = _ItemMaker(held_out, training, also_trained)
    chosen = _in_turn(held_out, settings.clips)
    recorded = [maker.item("held-out", clip.transcript, clip.speaker, clip.language, clip.audio) for clip in chosen]
    # The first speaker of each language says what has no recording, and a trained one goes first.
    first_speakers: dict[str, str] = {}
    for item in sorted(recorded, key=lambda item: not item.prompt.trained):
        first_speakers.setdefault(item.prompt.language, item.prompt.speaker)
    main_language = next(iter(first_speakers))

    items = []
    for index, sentence in enumerate(settings.sentences):
        language = sentence.language or main_language
        known = maker.speakers.present()
        speaker = sentence.speaker or first_speakers.get(language, first_speakers[main_language])
        if speaker not in known:
            problem = f"the data has no speaker '{speaker}'. {suggest(speaker, known)}"
            raise ConfigError(("evaluate", "sentences", index, "speaker"), problem)
        items.append(maker.item("yours", sentence.text, speaker, language))
    items += recorded
    for language, speaker in first_speakers.items():
        examples = maker.examples(language)
        # A word that is taken out of its sentence would lose the pronunciation that it has been given.
        texts = [clip.text for clip in examples if clip.text == as_written(clip.transcript)]
        texts = texts or [clip.transcript for clip in examples]
        items += [maker.item(kind, text, speaker, language) for kind, text in _hard_cases(texts, language)]
    for index, path in enumerate(settings.voices):
        try:
            reference = AudioFile.open(path)
        except UserError as error:
            raise ConfigError(("evaluate", "voices", index), str(error)) from error
        for clip in maker.examples(main_language)[:SENTENCES_FOR_UNSEEN]:
            prompt = _prompt(
                "unseen voice", clip.transcript, f"{path.parent.name}/{path.name}", main_language, trained=False
            )
            items.append(EvalItem(prompt, (reference,), None, maker.pace(main_language)))
    return list({item.prompt.key: replace(item, lexicon=held_out.lexicon) for item in items}.values())


def _in_turn(clips: Clips, most: int) -> list[Clip]:
    """Every language gets its turn, and within it every speaker."""
    groups: dict[str, dict[str, list[Clip]]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        group = groups[clip.language][clip.speaker]
        if len(group) < most:
            group.append(clip)
    return _interleaved([_interleaved(list(speakers.values())) for speakers in groups.values()])[:most]


def _interleaved(groups: Sequence[Sequence[Clip]]) -> list[Clip]:
    return [clip for clip in chain.from_iterable(zip_longest(*groups)) if clip]


def _hard_cases(texts: Sequence[str], language: str) -> Iterator[tuple[Kind, str]]:
    """Made of the data's own words, so that they exist in every language."""
    space = "" if primary_language(language) in UNSPACED else " "
    words = list(dict.fromkeys(word for text in texts for word in spoken_words(text, language)))
    words = [word for word in words if len(word) >= 3] or words
    if not words:
        return
    # Said alone, a word such as "the" is misheard whatever the voice.
    content_words = [word for word in words if len(word) >= CONTENT_WORD_LETTERS] or words
    for word in (min(content_words, key=len), max(content_words, key=len)):
        yield "one-word", word
    yield "repeated", space.join([words[0], *[words[len(words) // 2]] * REPEATS, words[-1]])
    wanted = LONGER * max(map(len, texts))
    long = texts[0]
    for text in texts[1:]:
        if len(long) < wanted and len(long) + len(text) < LONGEST_TEXT:
            long += space + text
    yield "long", long


def _prompt(kind: Kind, text: str, speaker: str, language: str, trained: bool) -> Prompt:
    digest = xxhash.xxh3_64_hexdigest(f"{text}\0{speaker}\0{language}".encode(errors="replace"))
    key = f"{kind.replace(' ', '-')}-{digest}"
    return Prompt(key=key, kind=kind, text=text, speaker=speaker, language=language, trained=trained)


def synthesise(speaker: Speaker, items: Sequence[EvalItem], seed: int, stored_voices: bool = False) -> Iterator[Sample]:
    """Items in a language that the model lacks are left out. A sample does not depend on the other items."""
    clone = cache(speaker.clone)
    for item in items:
        prompt = item.prompt
        if not speaker.knows(prompt.language):
            continue
        prefers_stored = not speaker.imitates or (stored_voices and prompt.trained)
        stored = prefers_stored and prompt.speaker in speaker.voices
        voice = speaker.voices[prompt.speaker] if stored else clone(item.references)
        generator = torch.Generator().manual_seed(derive_seed(seed, "evaluation", prompt.key))
        sentences = split_sentences(prompt.text, speaker.longest_sentence, prompt.language)
        if prompt.kind == "long":  # It is there to be said in one breath.
            sentences = [prompt.text]
        sentences = [item.for_model(each, getattr(speaker, "reads_phonemes", False)) for each in sentences]
        said = [
            speaker.say(each, prompt.language, voice, None, generator, most_seconds(each, prompt.language, item.pace))
            for each in sentences
        ]
        audio = join_sentences([each.audio for each in said], speaker.sample_rate)
        if not audio.isfinite().all():
            raise UserError(f"the audio for {prompt.text!r} is not finite.")
        runaway = not all(each.finished for each in said)
        yield Sample(item, _long_enough(audio, speaker.sample_rate), speaker.sample_rate, runaway)


def recorded_samples(items: Sequence[EvalItem]) -> Iterator[Sample]:
    for item in items:
        recording = item.recording
        if recording:
            audio = _long_enough(recording.read(recording.rate), recording.rate)
            yield Sample(item, audio, recording.rate, recorded=True)


def _long_enough(audio: Tensor, rate: int) -> Tensor:
    return window(audio, 0, max(len(audio), round(SHORTEST * rate)))
