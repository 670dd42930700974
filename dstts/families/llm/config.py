"""Define the `model` settings of the family `llm`, and their values for Orpheus, Llasa and NeuTTS.

docs/llm.md explains the keys.
"""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from dstts import api
from dstts.api.files import located
from dstts.api.lm import MIMI, NEUCODEC, SNAC, XCODEC2, Lora

_MARKER = r"<[^<>{}\s]+>"


class SequenceLayout(api.Section):
    """Describe how a text and its audio codes form one token sequence. Anything in angle brackets is a single token."""

    row: str = "{bos}{speaker}: {text}<|speech_start|>{speech}<|speech_end|>"
    chat: str | None = None  # This is the user's turn in the chat template. `row` is then the assistant's.
    code: str = "<|code_{}|>"
    first_code: NonNegativeInt = 0  # This number is in the token name of the first codebook's code 0.
    text: Literal["spoken", "written", "normalised", "phonemes"] = "spoken"
    loss: Literal["speech", "row"] = "speech"
    clones: bool = False
    drops_repeats: bool = False

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not re.fullmatch(rf".*\{{text}}.*{_MARKER}\{{speech}}{_MARKER}[^{{]*", self._template, re.DOTALL):
            raise ValueError("it needs {text}, and then {speech} between two tokens such as <|start|> and <|end|>")
        if self.code.count("{}") != 1:
            raise ValueError("`code` needs {} where the number goes, as in <|code_{}|>")
        return self

    @property
    def _template(self) -> str:
        return f"{self.chat or ''}{self.row}"

    @property
    def markers(self) -> list[str]:
        """List the special tokens that the sequence template contains, such as <|speech_start|>."""
        return list(dict.fromkeys(re.findall(_MARKER, self._template)))

    def code_token(self, index: int) -> str:
        """Return the name of an audio code's token. The index runs through all codebooks, one after another."""
        return self.code.replace("{}", str(self.first_code + index))


class Training(api.Section):
    code_noise: api.Probability = 0.0


class Decoding(api.Section):
    temperature: NonNegativeFloat = 0.7
    top_k: PositiveInt = 50
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    repetition_penalty: PositiveFloat = 1.0


class Settings(api.ModelSettings):
    codec: Annotated[str, Field(pattern=r"\S"), AfterValidator(located)] | None = None  # None means no audio tokens.
    codebooks: PositiveInt = 8
    layout: SequenceLayout = SequenceLayout()
    max_tokens: Annotated[int, Field(ge=16)] = 4096
    lora: Lora | None = None
    architecture: dict[str, Any] = {}  # These keys override the preset's config.json.
    training: Training = Training()
    decoding: Decoding = Decoding()

    def lasting(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"base", "preset", "lora", "architecture", "training"})


TINY = {
    "model_type": "llama",
    "vocab_size": 0,
    "tie_word_embeddings": True,
    "max_position_embeddings": 4096,
    "num_hidden_layers": 3,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_attention_heads": 4,
    "bos_token_id": None,
    "eos_token_id": None,
}
PRESETS = {"tiny": {"codec": MIMI, "codebooks": 4, "training": {"code_noise": 0.1}}}


class PublishedModel(NamedTuple):
    """Hold the settings of a published codec language model, which also apply to the models fine-tuned from it."""

    settings: Settings
    vocab_sizes: tuple[int, ...]  # These identify the model in a folder that has no tokenizer.
    voices: tuple[str, ...] = ()


KNOWN = {
    "Orpheus": PublishedModel(
        Settings(
            codec=SNAC,
            layout=SequenceLayout(
                row="<custom_token_3><|begin_of_text|>{speaker}: {text}<|eot_id|><custom_token_4><custom_token_5>"
                "<custom_token_1>{speech}<custom_token_2><custom_token_6>",
                code="<custom_token_{}>",
                first_code=10,
                text="written",
                loss="row",
                drops_repeats=True,
            ),
            decoding=Decoding(temperature=0.6, top_p=0.8, repetition_penalty=1.3),
        ),
        vocab_sizes=(156_939, 156_940),
        voices=("tara", "leah", "jess", "leo", "dan", "mia", "zac", "zoe"),
    ),
    "Llasa": PublishedModel(
        Settings(
            codec=XCODEC2,
            layout=SequenceLayout(
                chat="Convert the text to speech:<|TEXT_UNDERSTANDING_START|>{text}<|TEXT_UNDERSTANDING_END|>",
                row="<|SPEECH_GENERATION_START|>{speech}<|SPEECH_GENERATION_END|>",
                code="<|s_{}|>",
                text="written",
                clones=True,
            ),
            max_tokens=2048,
            decoding=Decoding(temperature=0.8),
        ),
        vocab_sizes=(193_800,),
    ),
    "NeuTTS": PublishedModel(
        Settings(
            codec=NEUCODEC,
            layout=SequenceLayout(
                row="{bos}user: Convert the text to speech:<|TEXT_PROMPT_START|>{text}<|TEXT_PROMPT_END|>\n"
                "assistant:<|SPEECH_GENERATION_START|>{speech}<|SPEECH_GENERATION_END|>",
                code="<|speech_{}|>",
                text="phonemes",
                clones=True,
            ),
            max_tokens=2048,
            decoding=Decoding(temperature=1.0),
        ),
        vocab_sizes=(217_652,),
    ),
}
# NeuTTS uses this layout if `neuphonic.input_format` in its config.json is BPE.
NEUTTS_BPE = SequenceLayout(
    row="{bos}<|TEXT_PROMPT_START|>{text}<|TEXT_PROMPT_END|>"
    "<|SPEECH_GENERATION_START|>{speech}<|SPEECH_GENERATION_END|>",
    code="<|speech_{}|>",
    text="normalised",
    clones=True,
)
