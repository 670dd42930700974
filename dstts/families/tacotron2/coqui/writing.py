"""An export that stock Coqui loads."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from dstts import files
from dstts.errors import UserError, some
from dstts.families.renaming import to_theirs
from dstts.families.seq2seq.text.phonemizers import espeak_name
from dstts.families.seq2seq.widening import widened
from dstts.families.tacotron.bases import Trained
from dstts.families.tacotron.text import SPECIALS
from dstts.families.tacotron2.config import Settings
from dstts.families.tacotron2.convert import CLEANERS
from dstts.families.tacotron2.coqui.layout import FIXED_WIDTHS, MODEL, NAMES, SPEAKERS, STATISTICS, blocks
from dstts.families.tacotron2.coqui.statistics import statistics_file
from dstts.families.tacotron2.design import DESIGN
from dstts.storage.export import Folder, Model
from dstts.storage.pickles import write_pickle


def to_coqui(content: Model, language_as: Mapping[str, str]) -> Folder:
    if language_as:
        raise UserError("--language-as is for XTTS. Tacotron2 has no tokens for languages.")
    model, step = Trained.of_content(DESIGN, content), content.config["step"]
    settings, speakers = model.settings, model.facts.inventory.speakers
    if len(speakers) == 1:
        raise UserError("Coqui cannot speak with a speaker embedding that has only one speaker. Use --format dstts.")
    config = {
        "format": "dstts-coqui-tacotron2",
        "format_version": 1,
        "model": "tacotron2",
        "audio": _audio(settings),
        **_text(model),
        **dict.fromkeys(("out_channels", "decoder_output_dim"), settings.mel.bands),
        "r": settings.max_reduction,  # Coqui builds the network for this one, and speaks with the checkpoint's.
        "double_decoder_consistency": bool(settings.coarse_reduction),
        "ddc_r": settings.coarse_reduction or 6,
        "attention_norm": settings.attention_norm,
        "prenet_type": "bn" if settings.prenet_norm else "original",
        "prenet_dropout": bool(settings.dropout_in_prenet),
        "prenet_dropout_at_inference": settings.speak_with_dropout,
        "separate_stopnet": settings.separate_stop_net,
        "stopnet_pos_weight": settings.stop_weight,
        "seq_len_norm": settings.equal_clips,
    }
    weights = to_theirs(widened(model, FIXED_WIDTHS, blocks, "Coqui's Tacotron2"), NAMES, step)
    state = {"model": weights, "r": settings.usual_reduction, "step": step, "epoch": 0}
    contents: dict[str, Any] = {MODEL: partial(write_pickle, state)}
    if speakers:
        config |= {"use_speaker_embedding": True, "num_speakers": len(speakers), "speakers_file": SPEAKERS}
        contents[SPEAKERS] = files.to_json(model.facts.inventory.speaker_rows)
    if (scale := settings.scale).mean:
        contents[STATISTICS] = statistics_file(scale.mean, scale.deviation, settings.mel.fft // 2 + 1)
    return Folder(config, contents)


def _text(model: Trained) -> dict[str, Any]:
    text, inventory = model.settings.text, model.facts.inventory
    cleaner = next((theirs for theirs, ours in CLEANERS.items() if ours == text.cleaner), None)
    if cleaner is None or text.arpabet:
        lacking = "ARPAbet symbols" if cleaner else f"the cleaner `{text.cleaner}`"
        raise UserError(f"Coqui does not have {lacking}, which this model was trained with. Use --format dstts.")
    table = {
        "characters_class": "TTS.tts.utils.text.characters.Graphemes",
        **{role: inventory.specials.get(role) for role in SPECIALS},
        **{"characters": "".join(inventory.symbols[len(inventory.specials) :]), "punctuations": ""},
        **{"is_unique": False, "is_sorted": False},
    }
    keys = {"text_cleaner": cleaner, "characters": table, "add_blank": text.blanks, "enable_eos_bos_chars": text.ends}
    language = text.pronounced_as(model.facts.languages[0])
    keys["datasets"] = [{"language": language}]
    if text.phonemizer != "none":
        language = espeak_name(language) if text.phonemizer == "espeak" else language
        keys |= {"use_phonemes": True, "phonemizer": text.phonemizer, "phoneme_language": language}
    return keys


def _audio(settings: Settings) -> dict[str, Any]:
    mel, scale, levelling = settings.mel, settings.scale, settings.audio
    whole = {"scale.gain": scale.gain, "scale.span.reference": scale.span and scale.span.reference}
    whole["scale.span.depth"] = scale.span and scale.span.depth
    if broken := [key for key, value in whole.items() if value and value % 1]:
        raise UserError(f"Coqui takes only whole numbers for model.{some(broken)}. Use --format dstts.")
    audio = {
        **{"sample_rate": mel.sample_rate, "fft_size": mel.fft, "win_length": mel.window, "hop_length": mel.hop},
        **{"num_mels": mel.bands, "mel_fmin": mel.lowest, "mel_fmax": mel.highest, "preemphasis": mel.preemphasis},
        **{"log_func": "np.log" if scale.log == "ln" else "np.log10", "spec_gain": int(scale.gain)},
        **{"signal_norm": bool(scale.span or scale.mean), "stats_path": STATISTICS if scale.mean else None},
        **{"do_trim_silence": bool(levelling.trim_db), "trim_db": round(levelling.trim_db or 60)},
        **{"do_sound_norm": bool(levelling.peak), "do_rms_norm": bool(levelling.rms_db), "db_level": levelling.rms_db},
        **{"power": settings.decoding.sharpening, "griffin_lim_iters": settings.decoding.griffin_lim_iterations},
    }
    if span := scale.span:
        audio |= {"ref_level_db": int(span.reference), "min_level_db": int(span.depth), "max_norm": span.limit}
        audio |= {"symmetric_norm": span.symmetric, "clip_norm": span.clip}
    return audio
