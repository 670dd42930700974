"""Prepare an `llm` run: build its tokenizer, choose its voices, and reject the clips that the model cannot train on."""

import hashlib
from collections.abc import Callable, Sequence

from safetensors.torch import save

from dstts import api
from dstts.api import text as front_end
from dstts.api.files import to_json
from dstts.families.llm.bases import BASES, TOKENIZER, VOICES
from dstts.families.llm.config import Settings
from dstts.families.llm.sequences import SequenceBuilder
from dstts.families.llm.vocabulary import LONGEST_SENTENCE, METADATA, ModelMetadata, build_vocabulary, stored_metadata

SHORTEST_CLIP = 0.1
REFERENCE_SECONDS = 8  # The clip that is closest to this length becomes a speaker's reference.
MAX_REFERENCE_SPEAKERS = 100  # Only this many speakers, those with the most audio, get a stored reference clip.
TEXT_CHECK_VERSION = 2  # Raise this when a change gives a text different tokens, or rejects different texts.


def prepare(config: api.Config, clips: Sequence[api.Clip], stored: api.Assets, resuming: bool) -> api.Preparation:
    settings = config.settings(Settings)
    notes = []
    if stored:
        metadata = stored_metadata(stored)
        assets = dict(stored)
    else:
        base = BASES.read_available(settings.base) if settings.base else None
        metadata, assets = build_vocabulary(settings, base)
        if base and metadata.new_rows and not base.speaks:
            metadata.longest_sentence = 0
            notes.append(f"the base has no audio tokens, and learning those of {settings.codec} takes hours of speech.")
    builder = SequenceBuilder(settings.layout, metadata, assets[TOKENIZER])
    max_tokens = metadata.max_tokens(settings)
    controls = f"{metadata.row} {metadata.control_tokens} {sorted(metadata.control_ids)} {metadata.vocab_size}"
    rejection_reason = _clip_check(
        config, builder, max_tokens, assets[TOKENIZER] + controls.encode(), metadata.languages
    )
    assets |= _voice_assets(settings, metadata, api.Survey(clips, rejection_reason))
    rate = metadata.geometry.input_rate
    length = f"{max_tokens} tokens including the text, at {metadata.geometry.codes_per_second:.0f} tokens a second"
    return api.Preparation(rate, assets, rejection_reason, notes, {"length": length, "sample rate": f"{rate} Hz"})


def _clip_check(
    config: api.Config, builder: SequenceBuilder, max_tokens: int, vocabulary: bytes, languages: Sequence[str]
) -> Callable[[api.Clip], str | None]:
    """Return a function that gives the reason why a clip cannot be trained on, or None for a usable clip."""

    def length_or_problem(speaker_and_text: str, language: str) -> str:
        speaker, text = speaker_and_text.split("\0", 1)
        reading = builder.reading(text, language)
        try:
            return str(len(builder.prompt(reading, speaker))) if reading else "its text holds nothing to pronounce."
        except api.UserError as error:
            return str(error)

    versions = (
        TEXT_CHECK_VERSION,
        front_end.version(),
        front_end.espeak_version(),
        hashlib.sha256(vocabulary).hexdigest(),
    )
    prompts = front_end.TextMemo(config, "prompts", f"{versions} {builder.layout.text}", length_or_problem)
    readability = front_end.Readability(languages, keeps_tones=True)

    def rejection_reason(clip: api.Clip) -> str | None:
        if builder.layout.text == "phonemes" and (problem := readability.problem(clip.text, clip.language)):
            return problem
        prompt = prompts(f"{clip.speaker}\0{clip.text}", clip.language)
        if not prompt.isdecimal():
            return prompt
        if clip.audio.seconds < SHORTEST_CLIP:
            return f"it lasts {clip.audio.seconds:.2f} s, and the codec needs {SHORTEST_CLIP} s."
        speech = builder.geometry.codebooks * builder.geometry.max_frames(
            clip.audio.samples(builder.geometry.input_rate)
        )
        tokens = int(prompt) + speech + len(builder.ending)
        problem = f"its text and its {clip.audio.seconds:.1f} s of audio are {tokens} tokens, and {max_tokens} fit."
        return problem if tokens > max_tokens else None

    return rejection_reason


def _voice_assets(settings: Settings, metadata: ModelMetadata, survey: api.Survey) -> dict[str, bytes]:
    """Return the run's stored metadata, updated with the dataset's speakers and languages.

    A voice-cloning model is not told speakers' names, so a reference clip of each speaker is stored too.
    """
    if settings.layout.clones:
        references = {
            speaker: min(clips, key=lambda clip: abs(clip.audio.seconds - REFERENCE_SECONDS))
            for speaker, clips in survey.first_clips(MAX_REFERENCE_SPEAKERS).items()
        }
        voices = {speaker: clip.text for speaker, clip in references.items()}
    else:
        references = {}
        voices = dict.fromkeys([*survey.first_clips(), *metadata.voices], "")
    sounds = (clip.audio.read(metadata.geometry.input_rate).half() for clip in references.values())
    longest = min(max(metadata.longest_sentence if settings.base else 0, survey.longest_text), LONGEST_SENTENCE)
    updates = {"voices": voices, "languages": list(survey.languages), "longest_sentence": longest}
    assets = {METADATA: to_json(metadata.model_dump(mode="json") | updates)}
    return assets | {VOICES: save({str(n): sound for n, sound in enumerate(sounds)})} if references else assets
