"""What a run takes from its base and its clips before step 1, and which clips it cannot use."""

import hashlib
from collections.abc import Callable, Sequence

from safetensors.torch import save

from dstts import api
from dstts.api import text as front_end
from dstts.api.files import to_json
from dstts.families.llm.bases import BASES, TOKENIZER, VOICES
from dstts.families.llm.config import Settings
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import FACTS, LONGEST_SENTENCE, ModelMetadata, build_vocabulary, stored_metadata

SHORTEST_CLIP = 0.1
BEST_REFERENCE = 8  # seconds
MOST_REFERENCES = 100
TEXT_CHECK_VERSION = 2  # Raise it when a text gets other tokens, or other texts are refused.


def prepare(config: api.Config, clips: Sequence[api.Clip], stored: api.Assets, resuming: bool) -> api.Preparation:
    settings = Settings.model_validate(config.model)
    notes = []
    if stored:
        facts = stored_metadata(stored)
        assets = dict(stored)
    else:
        base = BASES.at_hand(settings.base) if settings.base else None
        facts, assets = build_vocabulary(settings, base)
        if base and facts.new_rows and not base.speaks:
            facts.longest_sentence = 0
            notes.append(f"the base does not speak yet, and learning {settings.codec}'s codes takes hours of speech.")
    maker = SequenceBuilder(settings.layout, facts, assets[TOKENIZER])
    most = facts.max_tokens(settings)
    controls = f"{facts.row} {facts.control_tokens} {sorted(facts.control_ids)} {facts.vocab_size}"
    rejection_reason = _clip_check(config, maker, most, assets[TOKENIZER] + controls.encode(), facts.languages)
    assets |= _with_voices(settings, facts, api.Survey(clips, rejection_reason))
    rate = facts.geometry.input_rate
    per_second = facts.geometry.codebooks * rate / facts.geometry.hop
    limits = {"length": f"{most} tokens with the text, at {per_second:.0f} a second", "sample rate": f"{rate} Hz"}
    return api.Preparation(rate, assets, rejection_reason, notes, limits)


def _clip_check(
    config: api.Config, maker: SequenceBuilder, most: int, vocabulary: bytes, trained: Sequence[str]
) -> Callable[[api.Clip], str | None]:
    def length_or_problem(speaker_and_text: str, language: str) -> str:
        speaker, text = speaker_and_text.split("\0", 1)
        reading = maker.reading(text, language)
        try:
            return str(len(maker.prompt(reading, speaker))) if reading else "its text holds nothing to pronounce."
        except api.UserError as error:
            return str(error)

    versions = (
        TEXT_CHECK_VERSION,
        front_end.version(),
        front_end.espeak_version(),
        hashlib.sha256(vocabulary).hexdigest(),
    )
    prompts = front_end.TextMemo(config, "prompts", f"{versions} {maker.layout.text}", length_or_problem)
    readability = front_end.Readability(trained, keeps_tones=True)

    def rejection_reason(clip: api.Clip) -> str | None:
        if maker.layout.text == "phonemes" and (problem := readability.problem(clip.text, clip.language)):
            return problem
        prompt = prompts(f"{clip.speaker}\0{clip.text}", clip.language)
        geometry = maker.geometry
        if not prompt.isdecimal():
            return prompt
        if clip.audio.seconds < SHORTEST_CLIP:
            return f"it lasts {clip.audio.seconds:.2f} s, and the codec needs {SHORTEST_CLIP} s."
        speech = geometry.codebooks * geometry.max_frames(clip.audio.samples(geometry.input_rate))
        tokens = int(prompt) + speech + len(maker.ending)
        return (
            f"its text and its {clip.audio.seconds:.1f} s are {tokens} tokens, and {most} fit."
            if tokens > most
            else None
        )

    return rejection_reason


def _with_voices(settings: Settings, facts: ModelMetadata, survey: api.Survey) -> dict[str, bytes]:
    """The facts with these clips' speakers. A model that clones knows no names, so it gets a clip of each."""
    if settings.layout.clones:
        references = {
            speaker: min(clips, key=lambda clip: abs(clip.audio.seconds - BEST_REFERENCE))
            for speaker, clips in survey.first_clips(MOST_REFERENCES).items()
        }
        voices = {speaker: clip.text for speaker, clip in references.items()}
    else:
        references = {}
        voices = dict.fromkeys([*survey.first_clips(), *facts.voices], "")
    sounds = (clip.audio.read(facts.geometry.input_rate).half() for clip in references.values())
    longest = min(max(facts.longest_sentence if settings.base else 0, survey.longest_text), LONGEST_SENTENCE)
    known = {"voices": voices, "languages": list(survey.languages), "longest_sentence": longest}
    assets = {FACTS: to_json(facts.model_dump(mode="json") | known)}
    return assets | {VOICES: save({str(n): sound for n, sound in enumerate(sounds)})} if references else assets
