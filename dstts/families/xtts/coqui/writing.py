"""Turning an export into a folder that stock Coqui loads."""

import json
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from safetensors.torch import load

from dstts.errors import UserError, some, suggest
from dstts.families.xtts.base import TOKENIZER
from dstts.families.xtts.config import ARCHITECTURE, Settings
from dstts.families.xtts.coqui.reading import CODEC, DECODING, MEL_STATS, MODEL, SPEAKERS, V1_MEL, VOCABULARY
from dstts.families.xtts.text import TextTokenizer
from dstts.families.xtts.voices import VOICES, parse_voices
from dstts.storage.export import Folder, Model
from dstts.storage.pickles import write_pickle
from dstts.storage.tensors import under

FORMAT = "dstts-coqui-export"
FORMAT_VERSION = 1
LANGUAGES = ("en", "es", "fr", "de", "it", "pt", "pl", "tr", "ru", "nl", "cs", "ar", "zh-cn", "hu", "ko", "ja", "hi")
# Coqui's code fixes every other size.
_FREE = {
    "codec": {"codes"},
    "gpt": {"layers", "width", "heads", "text_tokens", "text_positions", "code_positions", "trains_on_text_stop"},
}


def to_coqui(content: Model, language_as: Mapping[str, str]) -> Folder:
    settings = Settings.model_validate(content.config["model"])
    _require_coquis_sizes(settings)
    vocabulary, languages = _vocabulary(content.files[TOKENIZER].decode(), settings.gpt.text_tokens, language_as)
    if unreachable := [code for code in content.config["languages"] if code not in (*LANGUAGES, *language_as)]:
        warnings.warn(
            f"stock Coqui refuses the language {some(unreachable)}. "
            f"To use it there, export it under a tag that you can spare: --language-as {unreachable[0]}=cs",
            stacklevel=1,
        )
    config = _config(settings, languages) | {"step": content.config["step"]}
    voices = parse_voices(content.config["voices"], load(content.files[VOICES]))
    pickles = {
        MODEL: {"model": {name: t for name, t in content.weights.items() if not name.startswith("dvae.")}},
        CODEC: under("dvae", content.weights),
        MEL_STATS: content.weights["mel_stats"],
        # Coqui unpacks each speaker's two values by their order.
        SPEAKERS: {
            name: {"gpt_cond_latent": voice.latents[None], "speaker_embedding": voice.speaker[None, :, None]}
            for name, voice in voices.items()
        },
    }
    writers = {name: partial(write_pickle, value) for name, value in pickles.items()}
    return Folder(config, {VOCABULARY: vocabulary, **writers})


def _require_coquis_sizes(settings: Settings) -> None:
    v1 = {"mel": V1_MEL, "gpt": {"perceiver_layers": 0}}
    theirs = Settings.model_validate({} if settings.gpt.perceiver_layers else v1)
    for section in ARCHITECTURE:
        for key, value in getattr(settings, section):
            if key not in _FREE.get(section, ()) and value != (fixed := getattr(getattr(theirs, section), key)):
                raise UserError(
                    f"Coqui cannot load this model: its model.{section}.{key} is {value}, and Coqui's is always "
                    f"{fixed}. Export it with --format dstts."
                )


def _vocabulary(serialised: str, rows: int, language_as: Mapping[str, str]) -> tuple[bytes, list[str]]:
    """vocab.json, and the languages that Coqui can speak with it."""
    tokenizer, spec = TextTokenizer(serialised), json.loads(serialised)
    renamed: dict[str, str] = {}
    for ours, theirs in language_as.items():
        if ours not in tokenizer.languages:
            raise UserError(f"--language-as: the model has no language '{ours}'. {suggest(ours, tokenizer.languages)}")
        if theirs not in LANGUAGES:
            raise UserError(f"--language-as: Coqui has no language '{theirs}'. {suggest(theirs, LANGUAGES)}")
        if {f"[{ours}]", f"[{theirs}]"} & renamed.keys():
            raise UserError(f"--language-as: '{ours}' or '{theirs}' is named twice.")
        # The tags change places, so no row moves and none is lost.
        renamed |= {f"[{ours}]": f"[{theirs}]", f"[{theirs}]": f"[{ours}]"}
    ids = {renamed.get(token, token): index for token, index in (spec["model"]["vocab"] | tokenizer.ids).items()}
    if tokenizer.size < rows:  # Coqui sizes its tables by the largest id.
        ids[f"[unused{rows - 1}]"] = rows - 1
    spec["model"]["vocab"] = ids
    for token in spec["added_tokens"]:
        token["content"] = renamed.get(token["content"], token["content"])
    return json.dumps(spec, ensure_ascii=False).encode(), [code for code in LANGUAGES if f"[{code}]" in ids]


def _config(settings: Settings, languages: list[str]) -> dict[str, Any]:
    gpt, codes = settings.gpt, settings.codec.codes
    decoding = {theirs: getattr(settings.decoding, ours) for theirs, ours in DECODING.items()}
    if not decoding["temperature"]:  # Coqui has no temperature of 0.
        decoding |= {"temperature": 1.0, "top_k": 1}
    lengths = {key: max(1, round(decoding[key])) for key in ("gpt_cond_len", "gpt_cond_chunk_len")}
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model": "xtts",
        "audio": {"sample_rate": settings.mel.sample_rate, "output_sample_rate": settings.vocoder.sample_rate},
        "model_args": {
            "gpt_layers": gpt.layers,
            "gpt_n_model_channels": gpt.width,
            "gpt_n_heads": gpt.heads,
            "gpt_number_text_tokens": gpt.text_tokens,
            "gpt_max_text_tokens": gpt.text_positions - 2,
            "gpt_max_audio_tokens": gpt.code_positions - 3,
            "gpt_num_audio_tokens": codes + 2,
            "gpt_start_audio_token": codes,
            "gpt_stop_audio_token": codes + 1,
            "gpt_use_perceiver_resampler": gpt.perceiver_layers > 0,
            "decoder_input_dim": gpt.width,
        },
        "languages": languages,
        **decoding | lengths,
        "max_ref_len": 30,
    }
