"""Read and write Tacotron weights and settings in the format of fatchord/WaveRNN."""

import string
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dstts.api import Folder, Model, Published, UserError, validate_settings
from dstts.api.nn import build_on_meta
from dstts.api.text import short_symbol_list
from dstts.families import fatchord, mel_models, renaming
from dstts.families.tacotron import bases, networks
from dstts.families.tacotron.config import PRESETS, SIZES, Settings
from dstts.families.tacotron.text import ARPABET, SPECIALS, Inventory

_DESCRIPTION = "Tacotron"
_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
_PHONEMES = sorted([*_CONSONANTS.split(), *(vowel + stress for vowel in _VOWELS.split() for stress in ("", *"012"))])
_SYMBOLS = ("-!'(),.:;? ", string.ascii_uppercase, string.ascii_lowercase)
INVENTORY = Inventory(
    symbols=(SPECIALS["pad"], *"".join(_SYMBOLS), *(ARPABET + phoneme for phoneme in _PHONEMES)),
    specials={"pad": SPECIALS["pad"]},
)
_CLEANERS = {"english_cleaners": "english_ascii", "transliteration_cleaners": "ascii", "basic_cleaners": "basic"}
_SIZES = {
    **{"embedding_width": "tts_embed_dims", "decoder_width": "tts_lstm_dims", "postnet_width": "tts_postnet_dims"},
    **{"encoder_kernels": "tts_encoder_K", "postnet_kernels": "tts_postnet_K", "highways": "tts_num_highways"},
}
_FIXED = {
    key: getattr(Settings(), key) for key in ("encoder_width", "projection_width", "location_filters", "max_reduction")
}
_FILTERS = "decoder.attention.filters.weight"  # Upstream has its two input channels in the opposite order.

_NAMES: renaming.Rules = {
    r"^encoder\.": "encoder.cbhg.",
    r"^embedding": "encoder.embedding",
    r"prenet\.0": "prenet.fc1",
    r"prenet\.3": "prenet.fc2",
    r"^prenet": "encoder.pre_net",
    r"\.bank\.": ".conv1d_bank.",
    r"\.narrow\.": ".conv_project1.",
    r"\.restore\.": ".conv_project2.",
    r"\.norm\.": ".bnorm.",
    r"\.to_highways\.": ".pre_highway.",
    r"\.change\.": ".W1.",
    r"\.gate\.": ".W2.",
    r"^decoder\.attention\.keys": "encoder_proj",
    r"attention\.query": "attn_net.W",
    r"attention\.filters": "attn_net.conv",
    r"attention\.location": "attn_net.L",
    r"attention\.score": "attn_net.v",
    r"attention_rnn": "attn_rnn",
    r"to_rnns": "rnn_input",
    r"rnns\.0": "res_rnn1",
    r"rnns\.1": "res_rnn2",
    r"\.frames\.": ".mel_proj.",
    r"^to_mels": "post_proj",
}


def _settings(hparams: fatchord.Hparams) -> dict[str, Any]:
    cleaners = hparams["tts_cleaner_names"]
    cleaner = next((key for name, key in _CLEANERS.items() if cleaners in ([name], (name,))), None)
    if cleaner is None:
        raise UserError(f"tts_cleaner_names must list one of {', '.join(_CLEANERS)}, not {cleaners!r}.")
    return {
        **fatchord.audio_settings(hparams),
        **{key: hparams[upstream] for key, upstream in _SIZES.items()},
        "text": {"cleaner": cleaner, "arpabet": True},
        "stop_level": hparams["tts_stop_threshold"],
        "dropout": hparams["tts_dropout"],
    }


def config_of(hparams: fatchord.Hparams) -> dict[str, Any]:
    """Translate the Tacotron settings of a hparams.py into a config for training from scratch."""
    model = _settings(hparams)
    phases = []
    previous_step = 0
    frames = hparams["tts_max_mel_len"]
    if frames:
        model["longest_clip"] = round(frames * model["mel"]["hop"] / model["mel"]["sample_rate"], 2)
    for reduction, rate, last_step, clips in hparams["tts_schedule"]:
        keys = {"reduction": reduction, "steps": last_step - previous_step, "lr": rate, "batch": {"clips": clips}}
        phases.append({"name": "train", **keys, "clip_norm": hparams["tts_clip_grad_norm"] or 0})
        previous_step = last_step
    return {"model": model, "save": {"every": hparams["tts_checkpoint_every"]}, "phases": phases}


def read_published(path: Path) -> Model:
    file, tensors, hparams, notes = fatchord.read_weights(path, _DESCRIPTION)
    rows = renaming.shape_of(tensors, "encoder.embedding.weight", 2, file, _DESCRIPTION)[0]
    if rows != len(INVENTORY.symbols):
        raise UserError(f"{file} has {rows} symbols, and dstts knows only the original's {len(INVENTORY.symbols)}.")
    old_r, r, level = (tensors.pop(name, None) for name in ("r", "decoder.r", "stop_threshold"))
    model = _settings(hparams) | ({} if level is None else {"stop_level": round(level.item(), 6)})
    model["reduction"] = next((each.flatten().tolist()[0] for each in (r, old_r) if each is not None), 1)
    settings = validate_settings(Settings, model, (str(file),))
    network = build_on_meta(lambda: networks.Tacotron(settings, INVENTORY))
    weights = _filters_swapped(renaming.from_upstream_names(tensors, network, _NAMES))
    config = bases.ModelMetadata.of_published(INVENTORY, "en").export_config(settings)
    return Model(config, weights, source=file, published=True, notes=notes)


_PUBLISHED = Published(read_published, mel_models.HUB_FILES, partial(fatchord.recognises, "tacotron"))
BASES = bases.TacotronBases(
    "tacotron", Settings, PRESETS, SIZES, _PUBLISHED, meanings=("text", "depth_db"), network=networks.Tacotron
)


def to_fatchord(export: Model) -> Folder:
    model = BASES.view(export)
    settings = model.settings
    text = settings.text
    inventory = model.facts.inventory
    cleaner = next((upstream for upstream, key in _CLEANERS.items() if key == text.cleaner), None)
    unknown = INVENTORY.unknown(inventory.symbols)
    lacking = {
        "phonemes, blanks or end tokens": text.phonemizer != "none" or text.blanks or text.ends,
        f"cleaner `{text.cleaner}`": cleaner is None,
        f"tokens for {short_symbol_list(unknown)}": unknown,
        "other number of bands than 80": settings.mel.bands != 80,
    }
    for problem, applies in lacking.items():
        if applies:
            raise UserError(f"the Tacotron of fatchord/WaveRNN has no {problem}. Use --format dstts.")
    weights = _filters_swapped(model.widened(_FIXED, _blocks, "the Tacotron of fatchord/WaveRNN"))
    embeddings = model.weights["embedding.weight"]
    rows = [
        embeddings[inventory.rows[each]] if each in inventory.rows else 0 * embeddings[0] for each in INVENTORY.symbols
    ]
    weights["embedding.weight"] = torch.stack(rows)
    tensors = renaming.to_upstream_names(weights, _NAMES, export.config["step"]) | {
        "decoder.r": torch.tensor(settings.default_reduction, dtype=torch.int32),
        "stop_threshold": torch.tensor(settings.stop_level),
    }
    hparams = {upstream: getattr(settings, key) for key, upstream in _SIZES.items()} | {
        "tts_cleaner_names": [cleaner],
        "tts_stop_threshold": settings.stop_level,
        "tts_dropout": settings.dropout,
    }
    return fatchord.as_folder(settings, tensors, hparams, export.config)


def _filters_swapped(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: each.flip(1) if name == _FILTERS and each.ndim == 3 else each for name, each in weights.items()}


def _blocks(settings: Settings) -> bases.Blocks:
    """Return where to insert zeros in the Tacotron weights that concatenate several parts, such as a GRU's gates.

    The table gives the parts' sizes along each axis, so that each is padded separately to upstream's layer widths.
    """
    width = settings.encoder_width
    return {
        "encoder.narrow.conv": ([], [width] * (settings.encoder_kernels - 1)),
        "encoder.rnn": ([width] * 2,),
        "decoder.attention_rnn.weight_ih": ([2 * width] * 2, [width] * 2),
        "decoder.attention_rnn": ([2 * width] * 2,),
        "decoder.attention.keys": ([], [width]),
        "decoder.to_rnns": ([], [width] * 2),
        "decoder.frames": ([settings.max_reduction] * (settings.mel.bands - 1),),
    }
