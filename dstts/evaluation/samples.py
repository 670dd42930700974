"""Choose the fixed texts and speakers of an evaluation, and generate or load the audio that is scored."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import xxhash
from torch import Tensor

from dstts import batching
from dstts.api.family import Align
from dstts.api.speaker import Request, Speaker
from dstts.api.spec import derive_seed
from dstts.audio.files import AudioFile, crop_and_pad
from dstts.audio.pacing import MAX_SECONDS_PER_LETTER, join_sentences, letters, most_seconds
from dstts.config.evaluation import Evaluate
from dstts.data.clips import Clip, Clips
from dstts.errors import ConfigError, UserError, suggest
from dstts.evaluation.records import Kind, Media, Prompt, make_media
from dstts.text.languages import is_unspaced
from dstts.text.lexicon import Lexicon
from dstts.text.pronunciations import as_written, for_model
from dstts.text.sentences import split_sentences, spoken_words

REFERENCE_SECONDS = 15
EXAMPLES = 20  # This many clips of a language give its speaking rate and the words for the hard cases.
REPEATS = 4
CONTENT_WORD_LETTERS = 4
LONG_TEXT_FACTOR = 1.5  # The long text is this much longer than the longest example.
LONGEST_TEXT = 250
SENTENCES_FOR_UNSEEN = 2
SHORTEST = 0.5  # seconds. Shorter audio is padded, since the scoring models' windows would not fit.


@dataclass(frozen=True)
class EvalItem:
    """Hold one evaluation text, with the reference recordings that are needed to generate and to score it."""

    prompt: Prompt
    references: tuple[AudioFile, ...]  # what the speaker sounds like
    recording: AudioFile | None
    pace: float  # seconds per letter
    lexicon: Lexicon | None = None

    def for_model(self, text: str, reads_phonemes: bool = True) -> str:
        """Apply the pronunciation lexicon to a text for the model. The scores still use the text as written."""
        language = self.prompt.language
        return for_model(Lexicon.of(self.lexicon).apply(text, language), reads_phonemes, language)


class Sample(NamedTuple):
    """Hold the generated or recorded audio for one evaluation text."""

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
    """Group clips by speaker or by language. There may be millions, so `Clip` objects are created on demand."""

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
        if recording and not references:
            references.append(replace(recording, transcript=text))
        return EvalItem(prompt, tuple(references), recording, self.pace(language))

    def pace(self, language: str) -> float:
        examples = self.examples(language)
        count = sum(letters(clip.text, language) for clip in examples)
        return sum(clip.audio.seconds for clip in examples) / count if count else MAX_SECONDS_PER_LETTER


def choose_items(
    settings: Evaluate, held_out: Clips, training: Clips, also_trained: Collection[str] = ()
) -> list[EvalItem]:
    """Choose the texts to evaluate. They depend only on the config and the data, so checkpoints can be compared."""
    maker = _ItemMaker(held_out, training, also_trained)
    chosen = _round_robin(held_out, settings.clips)
    recorded = [maker.item("held-out", clip.transcript, clip.speaker, clip.language, clip.audio) for clip in chosen]
    # Texts without a recording are spoken by each language's first speaker, preferably one seen in training.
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


def _round_robin(clips: Clips, limit: int) -> list[Clip]:
    """Pick clips in round-robin order over the languages, and over the speakers within each language."""
    groups: dict[str, dict[str, list[Clip]]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        group = groups[clip.language][clip.speaker]
        if len(group) < limit:
            group.append(clip)
    return _interleaved([_interleaved(list(speakers.values())) for speakers in groups.values()])[:limit]


def _interleaved(groups: Sequence[Sequence[Clip]]) -> list[Clip]:
    return [clip for clip in chain.from_iterable(zip_longest(*groups)) if clip]


def _hard_cases(texts: Sequence[str], language: str) -> Iterator[tuple[Kind, str]]:
    """Build one-word, repetitive and long test texts from the dataset's own words, which works in any language."""
    space = "" if is_unspaced(language) else " "
    words = list(dict.fromkeys(word for text in texts for word in spoken_words(text, language)))
    words = [word for word in words if len(word) >= 3] or words
    if not words:
        return
    # Said alone, a word such as "the" is misheard whatever the voice.
    content_words = [word for word in words if len(word) >= CONTENT_WORD_LETTERS] or words
    for word in (min(content_words, key=len), max(content_words, key=len)):
        yield "one-word", word
    yield "repeated", space.join([words[0], *[words[len(words) // 2]] * REPEATS, words[-1]])
    wanted = LONG_TEXT_FACTOR * max(map(len, texts))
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
    """Generate the audio for evaluation items in batches, and skip those in a language that the model lacks."""
    clone = cache(speaker.clone)
    items = [item for item in items if speaker.knows(item.prompt.language)]

    def requests(item: EvalItem) -> Iterator[Request]:
        prompt = item.prompt
        prefers_stored = not speaker.imitates or (stored_voices and prompt.trained)
        is_stored = prefers_stored and prompt.speaker in speaker.voices
        voice = speaker.voices[prompt.speaker] if is_stored else clone(item.references)
        for sentence in _sentences(prompt, speaker):
            text = item.for_model(sentence, getattr(speaker, "reads_phonemes", False))
            limit = most_seconds(text, prompt.language, item.pace)
            yield Request(text, prompt.language, voice, None, derive_seed(seed, "evaluation", prompt.key), limit)

    all_utterances = batching.utterances(speaker, map(requests, items))
    for item in items:
        utterances = list(islice(all_utterances, len(_sentences(item.prompt, speaker))))
        audio = join_sentences([each.audio for each in utterances], speaker.sample_rate)
        if not audio.isfinite().all():
            raise UserError(f"the audio for {item.prompt.text!r} is not finite.")
        runaway = not all(each.finished for each in utterances)
        yield Sample(item, _long_enough(audio, speaker.sample_rate), speaker.sample_rate, runaway)


def _sentences(prompt: Prompt, speaker: Speaker) -> list[str]:
    if prompt.kind == "long":  # This text tests how the model handles a long input, so it is not split.
        return [prompt.text]
    return split_sentences(prompt.text, speaker.longest_sentence, prompt.language)


def recorded_samples(items: Sequence[EvalItem]) -> Iterator[Sample]:
    """Load the real recording of each evaluation item that has one."""
    for item in items:
        recording = item.recording
        if recording:
            audio = _long_enough(recording.read(recording.rate), recording.rate)
            yield Sample(item, audio, recording.rate, recorded=True)


def _long_enough(audio: Tensor, rate: int) -> Tensor:
    return crop_and_pad(audio, 0, max(len(audio), round(SHORTEST * rate)))
