"""The fixed sentences of an evaluation, and who says each."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest

import numpy as np
import xxhash

from dstts.audio.files import AudioFile
from dstts.audio.pacing import SLOWEST_PACE, letters
from dstts.config.evaluation import Evaluate
from dstts.data.clips import Clip
from dstts.data.table import Clips
from dstts.errors import ConfigError, UserError, suggest
from dstts.evaluation.records import Kind, Prompt
from dstts.text.languages import primary_language
from dstts.text.words import UNSPACED, spoken_words

REFERENCE_SECONDS = 15
EXAMPLES = 20  # clips of a language, for its pace and its words
REPEATS = 4
LONGER, LONGEST_TEXT = 1.5, 250
SENTENCES_FOR_UNSEEN = 2


@dataclass(frozen=True)
class Line:
    prompt: Prompt
    references: tuple[AudioFile, ...]  # what the speaker sounds like
    recording: AudioFile | None
    pace: float  # seconds a letter


class _Groups:
    """The clips by speaker or by language. There may be millions, so only those that are asked for are made."""

    def __init__(self, clips: Clips, field: str) -> None:
        self._clips, (self.names, self._places) = clips, clips.groups(field)

    def __getitem__(self, name: str) -> Iterator[Clip]:
        found = np.flatnonzero(self._places == self.names.index(name)) if name in self.names else ()
        return (self._clips[int(index)] for index in found)

    def present(self) -> list[str]:
        return [self.names[place] for place in np.unique(self._places)]


class _Writer:
    def __init__(self, held_out: Clips, training: Clips, also_trained: Collection[str]) -> None:
        self.speakers = _Groups(Clips.joined([training, held_out]), "speaker")
        self._languages = _Groups(Clips.joined([held_out, training]), "language")
        self._trained = {*_Groups(training, "speaker").present(), *also_trained}

    def examples(self, language: str) -> list[Clip]:
        return list(islice(self._languages[language], EXAMPLES))

    def line(self, kind: Kind, text: str, speaker: str, language: str, recording: AudioFile | None = None) -> Line:
        references: list[AudioFile] = []
        for clip in self.speakers[speaker]:
            if sum(each.seconds for each in references) >= REFERENCE_SECONDS:
                break
            if clip.audio != recording:
                references.append(clip.audio)
        prompt = _prompt(kind, text, speaker, language, speaker in self._trained)
        heard = tuple(references) or ((recording,) if recording else ())
        return Line(prompt, heard, recording, self.pace(language))

    def pace(self, language: str) -> float:
        examples = self.examples(language)
        count = sum(letters(clip.text, language) for clip in examples)
        return sum(clip.audio.seconds for clip in examples) / count if count else SLOWEST_PACE


def write_script(
    settings: Evaluate, held_out: Clips, training: Clips, also_trained: Collection[str] = ()
) -> list[Line]:
    """It depends on the config and the data alone, so that checkpoints can be compared."""
    writer, chosen = _Writer(held_out, training, also_trained), _in_turn(held_out, settings.clips)
    recorded = [writer.line("held-out", clip.text, clip.speaker, clip.language, clip.audio) for clip in chosen]
    # The first speaker of each language says what has no recording, and a trained one goes first.
    hosts: dict[str, str] = {}
    for line in sorted(recorded, key=lambda line: not line.prompt.trained):
        hosts.setdefault(line.prompt.language, line.prompt.speaker)
    main = next(iter(hosts))

    lines = []
    for index, sentence in enumerate(settings.sentences):
        language, known = sentence.language or main, writer.speakers.present()
        if (speaker := sentence.speaker or hosts.get(language, hosts[main])) not in known:
            problem = f"the data has no speaker '{speaker}'. {suggest(speaker, known)}"
            raise ConfigError(("evaluate", "sentences", index, "speaker"), problem)
        lines.append(writer.line("yours", sentence.text, speaker, language))
    lines += recorded
    for language, speaker in hosts.items():
        texts = [clip.text for clip in writer.examples(language)]
        lines += [writer.line(kind, text, speaker, language) for kind, text in _hard_cases(texts, language)]
    for index, path in enumerate(settings.voices):
        try:
            reference = AudioFile.open(path)
        except UserError as error:
            raise ConfigError(("evaluate", "voices", index), str(error)) from error
        for clip in writer.examples(main)[:SENTENCES_FOR_UNSEEN]:
            prompt = _prompt("unseen voice", clip.text, f"{path.parent.name}/{path.name}", main, trained=False)
            lines.append(Line(prompt, (reference,), None, writer.pace(main)))
    return list({line.prompt.key: line for line in lines}.values())


def _in_turn(clips: Clips, most: int) -> list[Clip]:
    """Every language gets its turn, and within it every speaker."""
    groups: dict[str, dict[str, list[Clip]]] = defaultdict(lambda: defaultdict(list))
    for clip in clips:
        if len(group := groups[clip.language][clip.speaker]) < most:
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
    for word in (min(words, key=len), max(words, key=len)):
        yield "one-word", word
    yield "repeated", space.join([words[0], *[words[len(words) // 2]] * REPEATS, words[-1]])
    wanted, long = LONGER * max(map(len, texts)), texts[0]
    for text in texts[1:]:
        if len(long) < wanted and len(long) + len(text) < LONGEST_TEXT:
            long += space + text
    yield "long", long


def _prompt(kind: Kind, text: str, speaker: str, language: str, trained: bool) -> Prompt:
    digest = xxhash.xxh3_64_hexdigest(f"{text}\0{speaker}\0{language}".encode(errors="replace"))
    key = f"{kind.replace(' ', '-')}-{digest}"
    return Prompt(key=key, kind=kind, text=text, speaker=speaker, language=language, trained=trained)
