"""Read Coqui's Tacotron2 checkpoints, and write ones that unmodified Coqui can load."""

import io
import pickle
import re
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from dstts.api import Clue, Folder, Model, Published, UserError, files, validate_settings
from dstts.api.nn import build_on_meta
from dstts.api.text import first_line, short_list, suggest
from dstts.families import mel_models, renaming
from dstts.families.tacotron.bases import Blocks, ModelMetadata, TacotronBases
from dstts.families.tacotron.text import SPECIALS, Inventory, Text, cleaner_for, espeak_name
from dstts.families.tacotron2 import coqui_config, networks
from dstts.families.tacotron2.config import PRESETS, SIZES, WIDTHS, Settings

CONFIG = "config.json"
MODEL = "model.pth"
SPEAKERS = "speakers.json"
STATISTICS = "scale_stats.npy"
_FIXED_WIDTHS = {key: getattr(Settings(), key) for key in WIDTHS}
_DESCRIPTION = "Coqui Tacotron2"
_ARRAY_PARTS = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}

NAMES: renaming.Rules = {
    r"^(encoder|postnet)\.layers\.(\d+)": r"\1.convolutions.\2.convolution1d",
    r"^(encoder|postnet)\.norms\.(\d+)": r"\1.convolutions.\2.batch_normalization",
    r"^encoder_rnn": "encoder.lstm",
    r"^speakers": "speaker_embedding",
    r"prenet\.layers\.(\d+)": r"prenet.linear_layers.\1.linear_layer",
    r"prenet\.norms\.(\d+)": r"prenet.linear_layers.\1.batch_normalization",
    r"\.keys\.": ".inputs_layer.linear_layer.",
    r"\.query\.": ".query_layer.linear_layer.",
    r"\.filters\.": ".location_layer.location_conv1d.",
    r"\.location\.": ".location_layer.location_dense.linear_layer.",
    r"\.score\.": ".v.linear_layer.",
    r"\.rnn\.": ".decoder_rnn.",
    r"\.frames\.": ".linear_projection.linear_layer.",
    r"\.stop\.": ".stopnet.1.linear_layer.",
}
CLEANERS = {  # Where several Coqui cleaners map to one dstts cleaner, the first is exported.
    **{f"{name}_cleaners": name for name in ("basic", "english", "phoneme", "portuguese", "basic_turkish")},
    **{"multilingual_cleaners": "multilingual", "multilingual_phoneme_cleaners": "multilingual_phoneme"},
    **{"no_cleaners": "none", "transliteration_cleaners": "basic", "basic_german_cleaners": "basic"},
}


def recognises(clue: Clue) -> bool:
    if clue.script:
        return clue.script.calls("Tacotron2Config")
    return mel_models.names_family(clue, "tacotron2") or clue.has_tensor("decoder.attention_rnn.")


def find_weights(path: Path) -> Path | None:
    """Return the weights file in a Coqui folder: a released model, else a run's best checkpoint, else its newest."""
    if not path.is_dir():
        return None if path.suffix.lower() == ".json" else path
    named = [f"{stem}{ending}" for stem in ("model", "model_file", "best_model") for ending in (".pth", ".pth.tar")]
    matches = (re.fullmatch(r"checkpoint_(\d+)\.pth(\.tar)?", file.name) for file in path.iterdir())
    numbered = {int(found[1]): path / found[0] for found in matches if found}
    newest = numbered[max(numbered)] if numbered else None
    return next((path / name for name in named if (path / name).is_file()), newest)


def config_beside(file: Path) -> tuple[coqui_config.CoquiConfig, Path]:
    """Return a Coqui checkpoint's config and its path, from the config.json beside it or else from the checkpoint."""
    source = file.with_name(CONFIG)
    if source.is_file():
        return coqui_config.read_config(source), source
    content = files.read_pickle(file)
    if isinstance(content, dict) and isinstance(content.get("config"), dict):
        return coqui_config.checked(content["config"], file), file
    raise UserError(f"{file} needs the {CONFIG} of its {_DESCRIPTION} beside it.")


def read_published(path: Path) -> Model:
    file = find_weights(path)
    if file is None:
        raise UserError(
            f"{path} has no weights. Give a {MODEL} or its folder, or convert a lone config with `dstts init`."
        )
    config, source = config_beside(file)
    content = files.read_pickle(file)
    state = content if isinstance(content, dict) and "model" in content else {"model": content}
    tensors = renaming.only_tensors(state["model"], file, _DESCRIPTION)
    model, notes = model_of(config, source)
    outputs = renaming.shape_of(tensors, "decoder.linear_projection.linear_layer.weight", 2, file, _DESCRIPTION)[0]
    trained_with = state["config"] if isinstance(state.get("config"), dict) else {}
    model["max_reduction"] = outputs // max(1, config.audio.num_mels)
    model["reduction"] = state.get("r", trained_with.get("r", config.r))
    if config.use_speaker_embedding:  # Coqui's releases read this width from different config keys.
        model["speaker_width"] = renaming.shape_of(tensors, "speaker_embedding.weight", 2, file, _DESCRIPTION)[1]
    symbols, specials = config.symbols(source)
    rows = renaming.shape_of(tensors, "embedding.weight", 2, file, _DESCRIPTION)[0]
    if rows != len(symbols):
        raise UserError(
            f"{file} has {rows} symbols, and `characters` in {source} has {len(symbols)}. They do not belong together."
        )
    inventory = Inventory(symbols=tuple(symbols), specials=specials, speakers=_speakers(config, source))
    settings = validate_settings(Settings, model, (str(source),))
    network = build_on_meta(lambda: networks.Tacotron2(settings, inventory))
    weights = renaming.from_upstream_names(tensors, network, NAMES)
    languages = [config.phoneme_language] if config.use_phonemes else [each.get("language") for each in config.datasets]
    facts = ModelMetadata.of_published(inventory, str(next(filter(None, languages), "en")))
    return Model(facts.export_config(settings), weights, source=file, published=True, notes=notes)


_PUBLISHED = Published(read_published, mel_models.HUB_FILES, recognises)
BASES = TacotronBases(
    "tacotron2", Settings, PRESETS, SIZES, _PUBLISHED, meanings=("text", "scale"), network=networks.Tacotron2
)


def model_of(config: coqui_config.CoquiConfig, source: Path) -> tuple[dict[str, Any], list[str]]:
    """Translate a Coqui config into a dstts `model` section, and return it with notes on unsupported settings."""
    audio = config.audio
    notes = []
    cleaner = config.text_cleaner or "no_cleaners"
    if cleaner not in CLEANERS:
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
    if config.max_audio_len and config.max_audio_len < 3600 * audio.sample_rate:
        model["longest_clip"] = config.max_audio_len / audio.sample_rate
    return model, notes


def _mel(audio: coqui_config.Audio, source: Path) -> dict[str, Any]:
    window = audio.win_length
    hop = audio.hop_length
    if hop is None:
        if not (audio.frame_length_ms and audio.frame_shift_ms):
            raise UserError(f"{source}: audio: give hop_length, or frame_length_ms and frame_shift_ms.")
        window = int(audio.frame_length_ms / 1000 * audio.sample_rate)
        hop = int(window / (audio.frame_length_ms / audio.frame_shift_ms))
    return {
        "sample_rate": audio.sample_rate,
        "fft": audio.fft_size,
        "window": window,
        "hop": hop,
        "bands": audio.num_mels,
        "lowest": audio.mel_fmin or 0,
        "highest": audio.mel_fmax,
        "preemphasis": audio.preemphasis,
    }


def _scale(audio: coqui_config.Audio, source: Path) -> dict[str, Any]:
    scale = {"log": "ln" if audio.log_func == "np.log" else "log10", "gain": audio.spec_gain}
    if not audio.signal_norm:
        return scale
    if audio.stats_path:
        return scale | read_statistics(_named_file(source, "audio.stats_path", audio.stats_path))
    span = {"reference": audio.ref_level_db, "depth": audio.min_level_db, "limit": audio.max_norm}
    return scale | {"span": span | {"symmetric": audio.symmetric_norm, "clip": audio.clip_norm}}


def _speakers(config: coqui_config.CoquiConfig, source: Path) -> tuple[str, ...]:
    if not config.use_speaker_embedding:
        return ()
    file = _named_file(source, "speakers_file", config.speakers_file or "speakers.pth", SPEAKERS)
    rows = files.read_json(file) if file.suffix == ".json" else files.read_pickle(file)
    if not isinstance(rows, dict) or not all(row in rows.values() for row in range(len(rows))):
        raise UserError(f"{file} must number the speakers' names from 0.")
    return tuple(map(str, sorted(rows, key=rows.__getitem__)))


def _named_file(source: Path, key: str, named: str, *other_names: str) -> Path:
    """Find a file that a Coqui config names. Look beside the config first, since the path is from another machine."""
    places = [*(source.parent / name for name in (PureWindowsPath(named).name, *other_names)), Path(named)]
    found = next(filter(Path.is_file, places), None)
    if found is None:
        raise UserError(f"{source}: {key}: there is no file at {named}. Put it beside the config.")
    return found


class _ArraysOnly(pickle.Unpickler):
    """Unpickle only NumPy arrays, because `np.load` with pickles would run any code that a file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, and not only arrays")
        return _ARRAY_PARTS[name]


def read_statistics(path: Path) -> dict[str, list[float]]:
    """Read each mel band's mean and standard deviation from Coqui's pickled statistics file."""
    with files.reading(path):
        file = io.BytesIO(path.read_bytes())
    try:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        stored = _ArraysOnly(file).load().item()
        return {"mean": stored["mel_mean"].tolist(), "deviation": stored["mel_std"].tolist()}
    except (pickle.UnpicklingError, ValueError, EOFError, LookupError, AttributeError, TypeError) as error:
        raise UserError(f"cannot read {path} as Coqui's mel statistics ({first_line(error)}).") from error


def statistics_file(mean: tuple[float, ...], deviation: tuple[float, ...], bins: int) -> bytes:
    """Return the bytes of Coqui's mel statistics file.

    Coqui also requires statistics of the linear spectrogram. Its Tacotron2 never uses them, so they are placeholders.
    """
    stored: Any = {"mel_mean": np.array(mean), "mel_std": np.array(deviation), "audio_config": {}}
    file = io.BytesIO()
    np.save(file, stored | {"linear_mean": np.zeros(bins), "linear_std": np.ones(bins)})
    return file.getvalue()


def to_coqui(export: Model) -> Folder:
    model = BASES.view(export)
    settings = model.settings
    speakers = model.facts.inventory.speakers
    if len(speakers) == 1:
        raise UserError("Coqui cannot speak with a speaker embedding that has only one speaker. Use --format dstts.")
    config = {
        "format": "dstts-coqui-tacotron2",
        "format_version": 1,
        "model": "tacotron2",
        "audio": _audio_keys(settings),
        **_text_keys(settings.text, model.facts),
        **dict.fromkeys(("out_channels", "decoder_output_dim"), settings.mel.bands),
        "r": settings.max_reduction,  # Coqui sizes the network by this value, and generates with the checkpoint's `r`.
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
    weights = renaming.to_upstream_names(
        model.widened(_FIXED_WIDTHS, _blocks, "Coqui's Tacotron2"), NAMES, export.config["step"]
    )
    state = {"model": weights, "r": settings.default_reduction, "step": export.config["step"], "epoch": 0}
    contents: dict[str, Any] = {MODEL: partial(files.write_pickle, state)}
    if speakers:
        config |= {"use_speaker_embedding": True, "num_speakers": len(speakers), "speakers_file": SPEAKERS}
        contents[SPEAKERS] = files.to_json(model.facts.inventory.speaker_rows)
    if settings.scale.mean:
        contents[STATISTICS] = statistics_file(settings.scale.mean, settings.scale.deviation, settings.mel.fft // 2 + 1)
    return Folder(config, contents)


def _text_keys(text: Text, facts: ModelMetadata) -> dict[str, Any]:
    used = cleaner_for(facts.languages[0], text.cleaner)
    cleaner = next((upstream for upstream, name in CLEANERS.items() if name == used), None)
    if cleaner is None or text.arpabet:
        lacking = "ARPAbet symbols" if cleaner else f"the cleaner `{text.cleaner}`"
        raise UserError(f"Coqui does not have {lacking}, which this model was trained with. Use --format dstts.")
    table = {
        "characters_class": "TTS.tts.utils.text.characters.Graphemes",
        **{role: facts.inventory.specials.get(role) for role in SPECIALS},
        **{"characters": "".join(facts.inventory.symbols[len(facts.inventory.specials) :]), "punctuations": ""},
        **{"is_unique": False, "is_sorted": False},
    }
    keys = {"text_cleaner": cleaner, "characters": table, "add_blank": text.blanks, "enable_eos_bos_chars": text.ends}
    language = text.pronounced_as(facts.languages[0])
    keys["datasets"] = [{"language": language}]
    if text.phonemizer != "none":
        language = espeak_name(language) if text.phonemizer == "espeak" else language
        keys |= {"use_phonemes": True, "phonemizer": text.phonemizer, "phoneme_language": language}
    return keys


def _audio_keys(settings: Settings) -> dict[str, Any]:
    mel = settings.mel
    scale = settings.scale
    span = scale.span
    levelling = settings.audio
    integers = {
        "scale.gain": scale.gain,
        "scale.span.reference": span and span.reference,
        "scale.span.depth": span and span.depth,
    }
    if fractional := [key for key, value in integers.items() if value and value % 1]:
        raise UserError(f"Coqui takes only whole numbers for model.{short_list(fractional)}. Use --format dstts.")
    audio = {
        **{"sample_rate": mel.sample_rate, "fft_size": mel.fft, "win_length": mel.window, "hop_length": mel.hop},
        **{"num_mels": mel.bands, "mel_fmin": mel.lowest, "mel_fmax": mel.highest, "preemphasis": mel.preemphasis},
        **{"log_func": "np.log" if scale.log == "ln" else "np.log10", "spec_gain": int(scale.gain)},
        **{"signal_norm": bool(span or scale.mean), "stats_path": STATISTICS if scale.mean else None},
        **{"do_trim_silence": bool(levelling.trim_db), "trim_db": round(levelling.trim_db or 60)},
        **{"do_sound_norm": bool(levelling.peak), "do_rms_norm": bool(levelling.rms_db), "db_level": levelling.rms_db},
        **{"power": settings.decoding.sharpening, "griffin_lim_iters": settings.decoding.griffin_lim_iterations},
    }
    if span:
        audio |= {
            "ref_level_db": int(span.reference),
            "min_level_db": int(span.depth),
            "max_norm": span.limit,
            "symmetric_norm": span.symmetric,
            "clip_norm": span.clip,
        }
    return audio


def _blocks(settings: Settings) -> Blocks:
    """Return where to insert zeros in the Tacotron2 weights that concatenate several parts, such as an LSTM's gates.

    The table gives the parts' sizes along each axis, so that each is padded separately to Coqui's layer widths.
    """
    half = settings.encoder_width // 2
    width = settings.decoder_width
    # The speaker embedding comes after the encoder's two directions.
    gates = [width] * 3
    memory = [half, half]
    return {
        "encoder_rnn": ([half] * 3,),
        "*.attention_rnn.weight_ih": (gates, [settings.prenet_width, *memory]),
        "*.rnn.weight_ih": (gates, [width, *memory]),
        "*rnn": (gates,),
        "*.keys": ([], memory),
        "*.frames": ([], [width, *memory]),
        "*.stop": ([], [width]),
    }
