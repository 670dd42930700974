"""What a run takes from its data and its base before step 1, and the targets that training needs of a recording.

Kokoro ships no network that finds durations, pitch or energy.
"""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchaudio.functional import compute_deltas, create_dct

from dstts import files
from dstts.api.family import Assets, Preparation
from dstts.api.styletts import MEL_BANDS, LogMel, frame_energy, mostly_phonemes, uses_slm
from dstts.audio.mels import Mel, trimmed
from dstts.audio.pitch import yin
from dstts.config.schema import Config
from dstts.data.cache import TextMemo
from dstts.data.clips import Clip, Clips
from dstts.data.survey import Survey
from dstts.errors import some, some_symbols
from dstts.families.kokoro import text
from dstts.families.kokoro.bases import BASES, NEUTRAL
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import style_rows
from dstts.families.kokoro.networks import Kokoro
from dstts.families.kokoro.speakers import NO_SPEAKERS, rows_after_renames, with_speakers
from dstts.families.references import FACTS
from dstts.nn.monotonic import monotonic_path
from dstts.nn.slm import with_backbone
from dstts.storage.checkpoint import newest_checkpoint
from dstts.text.readability import Readability

LONGEST_CLIP = 60  # seconds. Aligning takes memory by their square.
TARGETS_VERSION = 1  # for the cache. Raise it when `framed`, `contours` or `token_of_pair` would give other results.

_TRIM_DB = 40
_SILENCE = (0.4, 0.6)  # seconds before and after the speech, about as the published voices have them
# from StyleTTS2's energy to what Kokoro's predictor gives
_ENERGY_SCALE = 0.98
_ENERGY_SHIFT = 0.32
_PAUSE_DEPTH = 9  # in energy, below the loud frames: 39 dB
_CEPSTRA = 20
_LEVEL = 0.05
_MEL_FLOOR = -1.2


def prepare(config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool) -> Preparation:
    settings = Settings.model_validate(config.model)
    base = BASES.read(settings.base) if settings.base and not resuming else None
    facts = json.loads(stored.get(FACTS, b"{}"))
    vocabulary = facts.setdefault("vocabulary", base.config["vocabulary"] if base else text.VOCABULARY)
    phonemize = TextMemo(config, "phonemes", text.version(), text.phonemize)
    # A resumed run keeps the languages that it has been learning.
    readability = Readability(trained=facts.get("languages", ()), reads_cjk=True)
    rejection_reason = partial(_rejection_reason, settings, vocabulary, readability, phonemize)
    survey = Survey(clips, rejection_reason)
    checkpoint = newest_checkpoint(config.run_dir) if resuming else None
    if checkpoint:
        facts["rows"] = rows_after_renames(style_rows(facts), cast(Clips, clips), checkpoint.marks())
    else:
        facts |= NO_SPEAKERS
    facts["languages"] = list(dict.fromkeys([*survey.languages, *facts.get("languages", ())]))
    facts["in_ipa"] = mostly_phonemes(clips, survey)
    assets = with_speakers(settings, {**stored, FACTS: files.to_json(facts)}, survey.first_clips())
    return Preparation(
        sample_rate=settings.mel.sample_rate,
        assets=with_backbone(settings.slm.name, assets) if any(map(uses_slm, config.phase_list)) else assets,
        rejection_reason=rejection_reason,
        notes=_notes(json.loads(assets[FACTS])),
        limits={
            "length": f"at most {LONGEST_CLIP} s",
            "text": f"at most {settings.bert.positions - 2} phonemes, and {_pairs_per_second(settings):g} a second",
            "sample rate": f"{settings.mel.sample_rate} Hz",
        },
        unknown_characters=partial(_unknown_characters, vocabulary, readability),
        reads_phonemes=True,
    )


def _notes(facts: Mapping[str, Any]) -> list[str]:
    notes = []
    origins = [(speaker, voice) for speaker, voice in facts["origins"].items() if speaker in facts["rows"]]
    if stock := [f"{speaker} from {voice}" for speaker, voice in origins if voice not in (NEUTRAL, speaker)]:
        notes.append(f"the styles start from the base's voices: {some(stock)}. model.voice chooses another.")
    if facts["in_ipa"]:
        notes.append(
            "the transcripts are phonemes, and are taken as they are. Kokoro expects misaki's spelling, and a "
            "recogniser's error rates mean nothing against them. Plain text has neither problem."
        )
    return notes


def _rejection_reason(
    settings: Settings, vocabulary: Mapping[str, int], readability: Readability, phonemize: TextMemo, clip: Clip
) -> str | None:
    if problem := readability.problem(clip.text, clip.language):
        return problem
    phonemes = phonemize(clip.text, clip.language)
    if unknown := text.unknown_in(phonemes, vocabulary):
        return f"the model has no token for {some_symbols(unknown)} in its phonemes."
    if not text.has_sound(phonemes, vocabulary):
        return "its text has no phoneme that the model knows."
    symbols = len(text.tokens_of(phonemes, vocabulary)) - 2
    most = settings.bert.positions - 2
    if symbols > most:
        return f"its text has {symbols} phonemes, and Kokoro reads at most {most}. Split the clip."
    room = int(clip.audio.seconds * _pairs_per_second(settings))
    if symbols > room:
        return f"its text has {symbols} phonemes, and {clip.audio.seconds:.2f} s have room for {room}."
    if clip.audio.seconds > LONGEST_CLIP:
        return f"it lasts {clip.audio.seconds:.1f} s, and the limit is {LONGEST_CLIP} s. `dstts segment` cuts it."
    return None


def _unknown_characters(vocabulary: Mapping[str, int], readability: Readability, clip: Clip) -> list[str]:
    if readability.problem(clip.text, clip.language):
        return []
    return text.unknown_in(text.phonemize(clip.text, clip.language), vocabulary)


def _pairs_per_second(settings: Settings) -> float:
    return settings.mel.sample_rate / settings.mel.hop / 2


def framed(settings: Settings, recording: Tensor, tokens: int) -> Tensor:
    """With Kokoro's silence for its own, in whole pairs of frames, and at least one pair for each token."""
    mel = settings.mel
    pair = 2 * settings.mel.hop
    speech = trimmed(recording, _TRIM_DB, Mel(sample_rate=mel.sample_rate, fft=mel.fft, window=mel.window, hop=mel.hop))
    before, after = (round(seconds * mel.sample_rate) for seconds in _SILENCE)
    pairs = max(tokens, (before + len(speech) + after) // pair)
    return F.pad(speech, (before, pairs * pair - before - len(speech)))


def contours(settings: Settings, audio: Tensor) -> Tensor:
    """(frames, 2): the pitch and the energy. Kokoro's pitch runs on through consonants, and is 0 only in pauses."""
    frames = len(audio) // settings.mel.hop
    loudness = frame_energy(LogMel(settings)(audio))[:frames]
    pitch = yin(audio, settings.mel.sample_rate, settings.mel.hop)[:frames]
    voiced = pitch.nonzero()[:, 0]
    if len(voiced):
        pitch = torch.from_numpy(np.interp(np.arange(frames), voiced, pitch[voiced].log())).float().exp()
    audible = loudness > loudness.quantile(0.95) - _PAUSE_DEPTH
    return torch.stack([pitch * audible, _ENERGY_SCALE * loudness + _ENERGY_SHIFT], dim=1)


class Recording(NamedTuple):
    tokens: Tensor
    audio: Tensor  # framed

    def to(self, device: torch.device) -> Self:
        """The audio is only compared, on the CPU."""
        return self._replace(tokens=self.tokens.to(device))


def token_of_pair(base: Kokoro, recording: Recording) -> Tensor:
    """The base says the text, and dynamic time warping carries its durations over to the recording.

    So they keep the base's own habits, such as which token takes a pause.
    """
    spoken, prosody = base.speak(recording.tokens[None], base.neutral_style(), torch.Generator().manual_seed(0))
    theirs = _cepstra(base.settings, spoken.cpu())
    ours = _cepstra(base.settings, recording.audio)
    # The search gives every row a column. With the columns repeated, the recording may be the faster one too.
    repeats = max(3, 2 * len(theirs) // len(ours) + 1)
    closeness = -torch.cdist(theirs, ours).repeat_interleave(repeats, dim=1)
    warp = monotonic_path(closeness[None], (len(theirs),), (repeats * len(ours),))[0].argmax(0)
    owners = prosody.token_of_pair.cpu()[warp // 2].view(-1, 2 * repeats)  # (pairs, its columns)
    votes = torch.zeros(len(owners), len(recording.tokens)).scatter_add(1, owners, torch.ones(owners.shape)).T
    return monotonic_path(votes[None], (len(votes),), (len(owners),))[0].argmax(0).int()


def _cepstra(settings: Settings, audio: Tensor) -> Tensor:
    """(frames, features), with their slopes, and without what a voice or a microphone adds to all frames alike."""
    mel = LogMel(settings)(audio * _LEVEL / audio.std().clamp(min=1e-6))[:, : len(audio) // settings.mel.hop]
    cepstra = create_dct(_CEPSTRA, MEL_BANDS, "ortho").T @ mel.clamp(min=_MEL_FLOOR)
    cepstra = cepstra - cepstra.mean(1, keepdim=True)
    cepstra = cepstra / cepstra.std(1, keepdim=True).clamp(min=1e-6).sqrt()
    return torch.cat([cepstra, 2 * compute_deltas(cepstra)]).T
