"""The `model` section, and the layouts of the published voices. docs/llm.md explains the keys."""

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
    """How a text and its codes become a row of tokens. Whatever stands in angle brackets is one token."""

    row: str = "{bos}{speaker}: {text}<|speech_start|>{speech}<|speech_end|>"
    chat: str | None = None  # the user's turn in the tokenizer's chat template. `row` is then the answer.
    code: str = "<|code_{}|>"
    first_code: NonNegativeInt = 0  # the number in the name of the first slot's code 0
    text: Literal["spoken", "written", "normalised", "phonemes"] = "spoken"
    loss: Literal["speech", "row"] = "speech"
    clones: bool = False
    drops_repeats: bool = False

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not re.fullmatch(rf".*\{{text}}.*{_MARKER}\{{speech}}{_MARKER}[^{{]*", self._whole, re.DOTALL):
            raise ValueError("it needs {text}, and then {speech} between two tokens such as <|start|> and <|end|>")
        if self.code.count("{}") != 1:
            raise ValueError("`code` needs {} where the number goes, as in <|code_{}|>")
        return self

    @property
    def _whole(self) -> str:
        return f"{self.chat or ''}{self.row}"

    @property
    def markers(self) -> list[str]:
        return list(dict.fromkeys(re.findall(_MARKER, self._whole)))

    def code_token(self, index: int) -> str:
        """The codes of all slots are counted through."""
        return self.code.replace("{}", str(self.first_code + index))


class Training(api.Section):
    code_noise: Annotated[float, Field(ge=0, lt=1)] = 0.0


class Decoding(api.Section):
    temperature: NonNegativeFloat = 0.7
    top_k: PositiveInt = 50
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    repetition_penalty: PositiveFloat = 1.0


class Settings(api.ModelSettings):
    codec: Annotated[str, Field(pattern=r"\S"), AfterValidator(located)] | None = None  # None: it does not speak yet
    codebooks: PositiveInt = 8
    layout: SequenceLayout = SequenceLayout()
    max_tokens: Annotated[int, Field(ge=16)] = 4096
    lora: Lora | None = None
    architecture: dict[str, Any] = {}  # over the preset's
    training: Training = Training()
    decoding: Decoding = Decoding()

    def lasting(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"base", "preset", "lora", "architecture", "training"})


TINY = {"model_type": "llama", "vocab_size": 0, "tie_word_embeddings": True, "max_position_embeddings": 4096}
TINY |= {"num_hidden_layers": 3, "hidden_size": 128, "intermediate_size": 384, "num_attention_heads": 4}
TINY |= {"bos_token_id": None, "eos_token_id": None}
PRESETS = {"tiny": {"codec": MIMI, "codebooks": 4, "training": {"code_noise": 0.1}}}


class Known(NamedTuple):
    """A published voice, and all that were trained from it."""

    settings: Settings
    vocab_sizes: tuple[int, ...]  # They tell it where there is a config and no tokenizer.
    voices: tuple[str, ...] = ()


KNOWN = {
    "Orpheus": Known(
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
    "Llasa": Known(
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
    "NeuTTS": Known(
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
# NeuTTS's layout if `neuphonic.input_format` in its config.json is BPE.
NEUTTS_BPE = SequenceLayout(
    row="{bos}<|TEXT_PROMPT_START|>{text}<|TEXT_PROMPT_END|>"
    "<|SPEECH_GENERATION_START|>{speech}<|SPEECH_GENERATION_END|>",
    code="<|speech_{}|>",
    text="normalised",
    clones=True,
)
