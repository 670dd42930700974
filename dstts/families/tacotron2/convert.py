"""From Coqui's config and checkpoint to our settings and weights."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

import torch

from dstts.config.schema import validate
from dstts.errors import UserError, suggest
from dstts.families.mel_models import Base
from dstts.families.renaming import only_tensors, shape_of, to_ours
from dstts.families.tacotron.data import facts_of_original
from dstts.families.tacotron.text import Inventory
from dstts.families.tacotron2.config import Settings
from dstts.families.tacotron2.coqui.layout import CONFIG, MODEL, NAMES, SPEAKERS
from dstts.families.tacotron2.coqui.statistics import read_statistics
from dstts.families.tacotron2.coqui_config import Audio, CoquiConfig, checked, read_config
from dstts.families.tacotron2.networks import Tacotron2
from dstts.files import read_json
from dstts.storage.pickles import read_pickle

_WHAT = "Coqui Tacotron2"
_SHARED_CLEANERS = (
    "basic",
    "english",
    "phoneme",
    "multilingual",
    "multilingual_phoneme",
    "portuguese",
    "basic_turkish",
)
CLEANERS = {  # The first name for one of ours is the one that is exported.
    **{f"{name}_cleaners": name for name in _SHARED_CLEANERS},
    **{"no_cleaners": "none", "transliteration_cleaners": "basic", "basic_german_cleaners": "basic"},
}


def find_weights(path: Path) -> Path | None:
    """A released model, or else the best checkpoint of a run, or else its newest."""
    if not path.is_dir():
        return None if path.suffix.lower() == ".json" else path
    named = (
        path / f"{stem}{ending}" for stem in ("model", "model_file", "best_model") for ending in (".pth", ".pth.tar")
    )
    numbered = {
        int(found[1]): file
        for file in path.iterdir()
        if (found := re.fullmatch(r"checkpoint_(\d+)\.pth(\.tar)?", file.name))
    }
    return next(filter(Path.is_file, named), numbered[max(numbered)] if numbered else None)


def config_beside(file: Path) -> tuple[CoquiConfig, Path]:
    """Of a checkpoint, which may also hold its own."""
    if (source := file.with_name(CONFIG)).is_file():
        return read_config(source), source
    if isinstance(content := read_pickle(file), dict) and isinstance(content.get("config"), dict):
        return checked(content["config"], file), file
    raise UserError(f"{file} needs the {CONFIG} of its {_WHAT} beside it.")


def read_model(path: Path) -> Base:
    if (file := find_weights(path)) is None:
        raise UserError(
            f"{path} has no weights. Give a {MODEL} or its folder, or convert a lone config with `dstts init`."
        )
    (config, source), content = config_beside(file), read_pickle(file)
    state = content if isinstance(content, dict) and "model" in content else {"model": content}
    tensors = only_tensors(state["model"], file, _WHAT)
    model, notes = model_of(config, source)
    room = shape_of(tensors, "decoder.linear_projection.linear_layer.weight", 2, file, _WHAT)[0]
    trained_with = state["config"] if isinstance(state.get("config"), dict) else {}
    model |= {
        "max_reduction": room // max(1, config.audio.num_mels),
        "reduction": state.get("r", trained_with.get("r", config.r)),
    }
    if config.use_speaker_embedding:  # Coqui's releases differ in the key that they take this from.
        model["speaker_width"] = shape_of(tensors, "speaker_embedding.weight", 2, file, _WHAT)[1]
    symbols, specials = config.symbols(source)
    if (rows := shape_of(tensors, "embedding.weight", 2, file, _WHAT)[0]) != len(symbols):
        raise UserError(
            f"{file} has {rows} symbols, and `characters` in {source} has {len(symbols)}. They do not belong together."
        )
    inventory = Inventory(symbols=tuple(symbols), specials=specials, speakers=_speakers(config, source))
    settings = validate(Settings, model, (str(source),))
    with torch.device("meta"):
        weights = to_ours(tensors, Tacotron2(settings, inventory), NAMES)
    languages = [config.phoneme_language] if config.use_phonemes else [each.get("language") for each in config.datasets]
    language = next(filter(None, languages), "en")
    return Base(file, settings.lasting(), weights, facts_of_original(inventory, str(language)), notes)


def model_of(config: CoquiConfig, source: Path) -> tuple[dict[str, Any], list[str]]:
    """Our `model` section, and what is not honoured."""
    audio, notes = config.audio, []
    if (cleaner := config.text_cleaner or "no_cleaners") not in CLEANERS:
        raise UserError(f"{source}: text_cleaner: dstts does not have '{cleaner}'. {suggest(cleaner, CLEANERS)}")
    if config.use_phonemes and not config.phonemizer:
        notes.append(f"{source} names no phonemizer, so espeak is used. Older models need model.text.phonemizer=gruut.")
    if config.attention_win:
        notes.append("attention_win is not honoured: the attention is never confined to a window.")
    model = {
        "mel": _mel(audio, source),
        "scale": _scale(audio, source),
        "audio": {
            "trim_db": audio.trim_db if audio.do_trim_silence else None,
            "peak": 0.95 if audio.do_sound_norm else None,
            "rms_db": audio.db_level if audio.do_rms_norm else None,
        },
        "text": {
            "cleaner": CLEANERS[cleaner],
            "phonemizer": (config.phonemizer or "espeak") if config.use_phonemes else "none",
            "dialect": (config.phoneme_language or None) if config.use_phonemes else None,
            "blanks": config.add_blank,
            "ends": config.enable_eos_bos_chars,
        },
        "decoding": {"griffin_lim_iterations": audio.griffin_lim_iters, "sharpening": audio.power},
        "max_reduction": max([config.r, *(entry[1] for entry in config.gradual_training or ())]),
        "coarse_reduction": config.ddc_r if config.double_decoder_consistency else 0,
        "speaker_width": config.speaker_embedding_dim if config.use_speaker_embedding else 0,
        "attention_norm": config.attention_norm,
        "prenet_norm": config.prenet_type == "bn",
        "prenet_dropout": None if config.prenet_dropout else 0,
        "speak_with_dropout": config.prenet_dropout_at_inference,
        "separate_stop_net": config.separate_stopnet,
        "stop_weight": config.stopnet_pos_weight,
        "equal_clips": config.seq_len_norm,
    }
    if config.max_audio_len and (seconds := config.max_audio_len / audio.sample_rate) < 3600:
        model["longest_clip"] = seconds
    return model, notes


def _mel(audio: Audio, source: Path) -> dict[str, Any]:
    window, hop = audio.win_length, audio.hop_length
    if hop is None:
        if not (audio.frame_length_ms and audio.frame_shift_ms):
            raise UserError(f"{source}: audio: give hop_length, or frame_length_ms and frame_shift_ms.")
        window = int(audio.frame_length_ms / 1000 * audio.sample_rate)
        hop = int(window / (audio.frame_length_ms / audio.frame_shift_ms))
    framing = {"sample_rate": audio.sample_rate, "fft": audio.fft_size, "window": window, "hop": hop}
    bands = {"bands": audio.num_mels, "lowest": audio.mel_fmin or 0, "highest": audio.mel_fmax}
    return framing | bands | {"preemphasis": audio.preemphasis}


def _scale(audio: Audio, source: Path) -> dict[str, Any]:
    scale = {"log": "ln" if audio.log_func == "np.log" else "log10", "gain": audio.spec_gain}
    if not audio.signal_norm:
        return scale
    if audio.stats_path:
        return scale | read_statistics(_named_file(source, "audio.stats_path", audio.stats_path))
    span = {"reference": audio.ref_level_db, "depth": audio.min_level_db, "limit": audio.max_norm}
    return scale | {"span": span | {"symmetric": audio.symmetric_norm, "clip": audio.clip_norm}}


def _speakers(config: CoquiConfig, source: Path) -> tuple[str, ...]:
    if not config.use_speaker_embedding:
        return ()
    file = _named_file(source, "speakers_file", config.speakers_file or "speakers.pth", SPEAKERS)
    rows = read_json(file) if file.suffix == ".json" else read_pickle(file)
    if not isinstance(rows, dict) or not all(row in rows.values() for row in range(len(rows))):
        raise UserError(f"{file} must number the speakers' names from 0.")
    return tuple(map(str, sorted(rows, key=rows.__getitem__)))


def _named_file(source: Path, key: str, named: str, *other_names: str) -> Path:
    """Coqui stores the path that it had on the machine that trained. The file itself travels beside the config."""
    places = [*(source.parent / name for name in (PureWindowsPath(named).name, *other_names)), Path(named)]
    if (found := next(filter(Path.is_file, places), None)) is None:
        raise UserError(f"{source}: {key}: there is no file at {named}. Put it beside the config.")
    return found
