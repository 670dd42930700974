"""Add the audio and marker tokens to a model's tokenizer, and resize its vocabulary to match, before training."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from dstts import api
from dstts.api.files import blaming, read_json, to_json
from dstts.api.lm import CodecGeometry, codec_geometry, transformers_config, with_vocab_size
from dstts.api.nn import loading
from dstts.families.llm.bases import BASES, TOKENIZER, TOKENIZER_CONFIG
from dstts.families.llm.config import TINY, SequenceLayout, Settings
from dstts.families.llm.llama import PlainLlama

METADATA = "facts.json"
LONGEST_SENTENCE = 200  # This many characters fit beside a reference in Llasa's and NeuTTS's sequences.
# Llama's chat template would put today's date into every sequence. This is the date that it falls back on.
_DATE = "26 Jul 2024"


class ModelMetadata(BaseModel):
    """Hold a language model's architecture, codec geometry and voices, which every checkpoint and export stores."""

    architecture: dict[str, Any]  # transformers' config.json
    geometry: CodecGeometry
    row: str  # the sequence template, with the chat template applied
    new_rows: int = 0  # the number of embeddings, at the end of the matrix, that the base model has not trained
    voices: dict[str, str] = {}  # If the model clones voices, each name maps to its reference's transcript.
    control_tokens: list[str] = []  # the tokenizer's bos, eos, pad and unk, and the tokens of its chat template
    languages: list[str] = ["en"]
    longest_sentence: int = LONGEST_SENTENCE

    @property
    def vocab_size(self) -> int:
        return int(self._text_config().vocab_size)

    @property
    def control_ids(self) -> set[int]:
        """Return the token ids that config.json gives for the beginning and end of a sequence, and for padding."""
        section = self.architecture.get("text_config", self.architecture)
        values = (section.get(key) for key in ("bos_token_id", "eos_token_id", "pad_token_id"))
        return {index for value in values for index in (value if isinstance(value, list) else [value])} - {None}

    def max_tokens(self, settings: Settings) -> int:
        """Return the longest sequence that both `model.max_tokens` and the model's position embeddings allow."""
        positions = getattr(self._text_config(), "max_position_embeddings", None)
        return min(settings.max_tokens, positions or settings.max_tokens)

    def _text_config(self) -> Any:
        return PlainLlama.of(self.architecture) or transformers_config(self.architecture).get_text_config()


def build_vocabulary(settings: Settings, base: api.Model | None) -> tuple[ModelMetadata, dict[str, bytes]]:
    """Extend the base model's tokenizer with any missing audio tokens, and return the metadata and tokenizer files."""
    with blaming("codec"):
        geometry = codec_geometry(str(settings.codec), settings.codebooks)
    layout = settings.layout
    original = _read_tokenizer(base)
    tokenizer = original.backend_tokenizer if original is not None else _byte_tokenizer()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    original_size = tokenizer.get_vocab_size()
    codes = [layout.code_token(index) for index in range(geometry.codebooks * geometry.codebook_size)]
    missing = [token for token in (*layout.markers, *codes) if tokenizer.token_to_id(token) is None]
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in missing])
    ids = [id_of(tokenizer, token) for token in codes]
    if base and base.speaks:
        _require_same_codebooks(geometry, base)
    if ids != list(range(ids[0], ids[0] + len(ids))):
        raise api.ConfigError(
            ("model", "layout", "code"), f"{codes[0]} to {codes[-1]} do not have consecutive ids in the tokenizer."
        )

    metadata = ModelMetadata(
        **{key: base.config[key] for key in ("voices", "languages", "longest_sentence") if base and key in base.config},
        architecture=base.config["architecture"] if base else TINY | settings.architecture,
        geometry=geometry,
        row=_sequence_template(layout, original),
        control_tokens=_control_tokens(original),
    )
    vocab_size = metadata.vocab_size
    if base and original is None:  # The byte tokenizer stands in for `dstts plan`, which needs only the sizes.
        metadata.new_rows = 0 if base.speaks else len(missing)
        vocab_size += metadata.new_rows
    elif missing:
        trained_tokens = min(vocab_size, original_size)
        vocab_size = max(vocab_size, tokenizer.get_vocab_size())
        metadata.new_rows = vocab_size - trained_tokens
    metadata.architecture = with_vocab_size(metadata.architecture, vocab_size)
    return metadata, {TOKENIZER: tokenizer.to_str().encode(), TOKENIZER_CONFIG: _tokenizer_config(original)}


def id_of(tokenizer: Tokenizer, token: str) -> int:
    found = tokenizer.token_to_id(token)
    if found is None:
        raise api.UserError(f"the model's tokenizer lacks {token}, which its layout needs.")
    return found


def _read_tokenizer(base: api.Model | None) -> Any:
    if base is None:
        return None
    if not any((base.source / name).is_file() for name in (TOKENIZER, "vocab.json", "tokenizer.model")):
        if base.weights:
            raise api.UserError(f"{base.source} has no tokenizer. Put the model's {TOKENIZER} there.")
        return None
    import transformers

    kind: Any = transformers.AutoTokenizer if base.published else transformers.PreTrainedTokenizerFast
    llama = PlainLlama.of(base.config["architecture"])
    options = {}
    with loading("model.base", str(base.source)):
        if base.published and llama and _names_tokenizer_class(base.source):
            # AutoTokenizer would import the model's own config class, and half of transformers with it.
            options["config"] = transformers.PreTrainedConfig(
                name_or_path=str(base.source), model_type=llama.model_type
            )
        tokenizer = kind.from_pretrained(base.source, trust_remote_code=False, **options)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise api.UserError(f"{base.source} has a {type(tokenizer).__name__}, which has no form as a {TOKENIZER}.")
    return tokenizer


def _names_tokenizer_class(folder: Path) -> bool:
    path = folder / TOKENIZER_CONFIG
    return path.is_file() and bool(read_json(path).get("tokenizer_class"))


def _byte_tokenizer() -> Tokenizer:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _require_same_codebooks(geometry: CodecGeometry, base: api.Model) -> None:
    """Refuse a codec whose codebooks differ in number or size from those that the base model was trained on."""
    trained = BASES.settings_of(base)
    learnt = CodecGeometry(*base.config.get("geometry") or codec_geometry(str(trained.codec), trained.codebooks))
    if (learnt.codebooks, learnt.codebook_size) != (geometry.codebooks, geometry.codebook_size):
        raise api.ConfigError(
            ("model", "codec"),
            f"the base model uses {learnt.codebooks} codebook(s) of size {learnt.codebook_size}, from {trained.codec}. "
            f"This codec and model.codebooks give {geometry.codebooks} of size {geometry.codebook_size}.",
        )


def _sequence_template(layout: SequenceLayout, tokenizer: Any) -> str:
    """Return the layout's sequence template, with the tokenizer's chat template and BOS token filled in."""
    row = layout.row
    if layout.chat and tokenizer is None:
        row = layout.chat + row
    elif layout.chat:
        if not tokenizer.chat_template:
            raise api.ConfigError(("model", "layout", "chat"), "the base's tokenizer has no chat template.")
        turns = [{"role": "user", "content": layout.chat}, {"role": "assistant", "content": row}]
        row = tokenizer.apply_chat_template(turns, tokenize=False, date_string=_DATE)
    adds_bos = tokenizer is not None and tokenizer.encode("")[:1] == [tokenizer.bos_token_id]
    return row.replace("{bos}", tokenizer.bos_token if adds_bos else "")


def _control_tokens(tokenizer: Any) -> list[str]:
    """List a tokenizer's BOS, EOS, padding and unknown tokens, and the special tokens in its chat template."""
    if tokenizer is None:
        return []
    named = [tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token, tokenizer.unk_token]
    template = str(tokenizer.chat_template or "")
    added = tokenizer.backend_tokenizer.get_added_tokens_decoder().values()
    in_template = [token.content for token in added if token.special and token.content in template]
    return sorted({token for token in (*named, *in_template) if token})


def _tokenizer_config(tokenizer: Any) -> bytes:
    """Build a tokenizer_config.json with only the keys that all versions of transformers read in the same way."""
    keys = ("bos_token", "eos_token", "pad_token", "unk_token", "chat_template")
    given = {key: getattr(tokenizer, key) for key in keys if getattr(tokenizer, key, None)}
    return to_json(
        {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]} | given
    )


def stored_metadata(assets: api.Assets) -> ModelMetadata:
    return ModelMetadata.model_validate_json(assets[METADATA])
