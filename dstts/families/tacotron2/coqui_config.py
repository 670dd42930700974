"""Parse Coqui's Tacotron2 configs and recipes, and translate their training settings into dstts keys."""

import json
import math
import re
import string
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from dstts.api import UserError, files
from dstts.errors import dotted
from dstts.families.tacotron.text import SPECIALS
from dstts.families.tacotron2.config import COARSE_LOSS_WEIGHTS, LOSS_WEIGHTS
from dstts.files import parse_json

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*')  # Older Coqui configs contain comments.
_PUNCTUATION = "!'(),-.:;? "
_PHONEMES = (
    "abcdefhijklmnopqrstuvwxyzæçðøħŋœǀǁǂǃɐɑɒɓɔɕɖɗɘəɚɛɜɞɟɠɡɢɣɤɥɦɧɨɪɫɬɭɮɯɰɱɲɳɴɵɶɸɹɺɻɽɾʀʁʂʃʄʈʉʊʋʌʍʎʏʐʑʒʔʕʘʙʛʜʝʟʡʢʲˈˌːˑ˞"  # noqa: RUF001
    "\N{COMBINING TILDE}βθχᵻⱱ"
)
_DEFAULT_BATCH = 32
# Each of these keys must have this value, because any other selects a different architecture.
_REQUIRED_VALUES = {
    "attention_type": "original",
    "location_attn": True,
    "stopnet": True,
    **dict.fromkeys(("use_forward_attn", "transition_agent", "bidirectional_decoder"), False),
    **dict.fromkeys(("use_gst", "use_capacitron_vae", "use_d_vector_file"), False),
}


class _Keys(BaseModel):
    model_config = ConfigDict(extra="ignore", allow_inf_nan=False)


class Audio(_Keys):
    sample_rate: PositiveInt = 22050
    fft_size: int = 1024
    win_length: int | None = 1024
    hop_length: int | None = 256
    frame_length_ms: PositiveFloat | None = None
    frame_shift_ms: PositiveFloat | None = None
    stft_pad_mode: Literal["reflect"] = "reflect"
    num_mels: int = 80
    mel_fmin: float | None = 0
    mel_fmax: float | None = None
    preemphasis: float = 0
    do_amp_to_db_mel: Literal[True] = True
    log_func: Literal["np.log", "np.log10"] = "np.log10"
    spec_gain: float = 20
    signal_norm: bool = True
    ref_level_db: float = 20
    min_level_db: float = -100
    max_norm: float = 4
    symmetric_norm: bool = True
    clip_norm: bool = True
    stats_path: str | None = None
    do_trim_silence: bool = True
    trim_db: float = 45
    do_sound_norm: bool = False
    do_rms_norm: bool = False
    db_level: float | None = None
    power: float = 1.5
    griffin_lim_iters: int = 60


class Characters(_Keys):
    characters_class: str | None = None
    pad: str | None = SPECIALS["pad"]
    eos: str | None = None
    bos: str | None = None
    blank: str | None = None
    characters: str | None = None
    phonemes: str | None = None
    punctuations: str | None = None
    is_unique: bool = True
    is_sorted: bool = True


class OptimizerKeys(_Keys):
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0


class SchedulerKeys(_Keys):
    warmup_steps: float = 0


class CoquiConfig(_Keys):
    """Hold the keys of a Coqui Tacotron2 config that dstts reads, with Coqui's defaults."""

    audio: Audio = Audio()
    characters: Characters | None = None
    text_cleaner: str | None = None
    use_phonemes: bool = False
    phonemizer: Literal["espeak", "gruut", ""] | None = None
    phoneme_language: str | None = None
    add_blank: bool = False
    enable_eos_bos_chars: bool = False
    datasets: list[dict[str, Any]] = []

    r: PositiveInt = 2
    double_decoder_consistency: bool = False
    ddc_r: PositiveInt = 6
    attention_norm: str = "sigmoid"
    attention_win: bool = False
    prenet_type: Literal["original", "bn"] = "original"
    prenet_dropout: bool = True
    prenet_dropout_at_inference: bool = False
    separate_stopnet: bool = True
    stopnet_pos_weight: float = 0.2
    use_speaker_embedding: bool = False
    speakers_file: str | None = None
    speaker_embedding_dim: int = 512

    gradual_training: list[tuple[NonNegativeInt, PositiveInt, PositiveInt]] | None = None
    batch_size: PositiveInt | None = None  # A config with gradual training may omit this.
    epochs: PositiveInt = 1000
    max_audio_len: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None = math.inf
    optimizer: str = "RAdam"
    optimizer_params: OptimizerKeys | None = OptimizerKeys(betas=(0.9, 0.998), weight_decay=1e-6)
    lr: NonNegativeFloat = 1e-4
    lr_scheduler: str | None = "NoamLR"
    lr_scheduler_params: SchedulerKeys | None = SchedulerKeys(warmup_steps=4000)
    scheduler_after_epoch: bool = True
    grad_clip: NonNegativeFloat | None = 5
    training_seed: NonNegativeInt = 54321
    save_step: PositiveInt = 10_000
    save_n_checkpoints: PositiveInt = 5
    test_sentences: list[str | list[str | None]] = []
    loss_masking: bool | None = True
    seq_len_norm: bool = False
    decoder_loss_alpha: NonNegativeFloat = 0.25
    postnet_loss_alpha: NonNegativeFloat = 0.25
    decoder_diff_spec_alpha: NonNegativeFloat = 0.25
    postnet_diff_spec_alpha: NonNegativeFloat = 0.25
    decoder_ssim_alpha: NonNegativeFloat = 0.25
    postnet_ssim_alpha: NonNegativeFloat = 0.25
    ga_alpha: NonNegativeFloat = 5

    def symbols(self, source: Path) -> tuple[list[str], dict[str, str]]:
        """Return a Coqui model's vocabulary in the order of its token ids, and its special symbols by role."""
        usual = _PHONEMES if self.use_phonemes else string.ascii_letters
        table = self.characters or Characters.model_validate(
            SPECIALS | {"characters": usual, "punctuations": _PUNCTUATION}
        )
        kind = (table.characters_class or ("IPAPhonemes" if self.use_phonemes else "Graphemes")).rpartition(".")[2]
        if kind not in ("IPAPhonemes", "Graphemes", "BaseCharacters") or (table.is_unique and not table.is_sorted):
            raise UserError(
                f"{source}: characters: the order of these symbols is not known, so the weights are of no use."
            )
        letters = (table.phonemes if kind == "IPAPhonemes" and table.phonemes else table.characters) or ""
        ordered = sorted(set(letters) if table.is_unique else letters) if table.is_sorted else letters
        specials = {role: symbol for role in SPECIALS if (symbol := getattr(table, role))}
        return [*specials.values(), *ordered, *(table.punctuations or "")], specials


def read_config(path: Path) -> CoquiConfig:
    return checked(parse_json(_COMMENT.sub(lambda found: found[1] or "", files.read_text(path)), path), path)


def read_recipe(path: Path) -> tuple[CoquiConfig, list[str]]:
    """Parse a Coqui Tacotron2 training script. Return its config, and the names of the settings that are ignored."""
    script = files.Script(path)
    if not script.calls("Tacotron2Config"):
        raise UserError(f"{path} is no recipe for Coqui's Tacotron2: it makes no Tacotron2Config.")
    tree, unknown = script.keywords("Tacotron2Config")
    unread = [key for key in tree if key not in {*CoquiConfig.model_fields, *_REQUIRED_VALUES} - {"datasets"}]
    audio = tree["audio"] if isinstance(tree.get("audio"), dict) else {}
    unread += [f"audio.{key}" for key in audio if key not in Audio.model_fields]
    return checked(tree | {"model": "tacotron2"}, path), [*unknown, *unread]


def checked(tree: dict[str, Any], source: Path) -> CoquiConfig:
    """Validate a parsed Coqui config, and raise an error unless it describes a Tacotron2 that dstts supports."""
    kind = tree.get("model")
    if str(kind).lower() != "tacotron2":
        raise UserError(
            f"{source} is not the config of a Coqui Tacotron2: its `model` is {json.dumps(kind, default=str)}."
        )
    for key, value in _REQUIRED_VALUES.items():
        if tree.get(key) not in (value, None):
            raise UserError(f"{source}: {key}: dstts has only the Tacotron2 where this is {json.dumps(value)}.")
    try:
        return CoquiConfig.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r}"
        raise UserError(f"{source}: {dotted(problem['loc'])}: {cause}.") from error


def phases_of(config: CoquiConfig, clips: int, trained_reduction: int | None) -> list[dict[str, Any]]:
    """Convert Coqui's gradual training schedule into phases, with the steps and batch sizes of a one-GPU run.

    Trained weights instead get one phase with the reduction factor that they already have.
    """
    schedule = sorted(config.gradual_training or [(0, config.r, config.batch_size or _DEFAULT_BATCH)])
    if trained_reduction:
        sizes = [size for _, reduction, size in schedule if reduction == trained_reduction]
        batch = sizes[-1] if sizes else config.batch_size or schedule[-1][2]
        schedule = [(0, trained_reduction, batch)]
    spans = [end - start for start, end in pairwise([0, *(start for start, _, _ in schedule[1:])])]
    remaining_clips = config.epochs * clips - sum(
        steps * batch for steps, (_, _, batch) in zip(spans, schedule, strict=False)
    )
    # A small dataset may finish its epochs before the last phase, which then gets the length of the longest other one.
    spans.append(math.ceil(remaining_clips / schedule[-1][2]) if remaining_clips > 0 else max(spans))
    return [
        {"name": "train", "reduction": reduction, "steps": steps, "batch": {"clips": batch}} | _rates(config)
        for steps, (_, reduction, batch) in zip(spans, schedule, strict=True)
        if steps
    ]


def _warmup(config: CoquiConfig) -> int:
    return math.ceil(config.lr_scheduler_params.warmup_steps) if config.lr_scheduler_params else 0


def _rates(config: CoquiConfig) -> dict[str, Any]:
    """Translate Coqui's learning rate, schedule, gradient clipping and loss weights into the keys of a phase."""
    noam = config.lr_scheduler == "NoamLR"
    schedule = {"kind": "noam", "warmup": _warmup(config)} if noam else {"kind": "constant", "warmup": 0}
    weights = {
        **{"decoder": config.decoder_loss_alpha, "decoder_change": config.decoder_diff_spec_alpha},
        **{"postnet": config.postnet_loss_alpha, "postnet_change": config.postnet_diff_spec_alpha},
        # Coqui reads decoder_ssim_alpha only as a switch.
        "decoder_ssim": config.postnet_ssim_alpha if config.decoder_ssim_alpha > 0 else 0,
        **{"postnet_ssim": config.postnet_ssim_alpha, "guidance": config.ga_alpha},
        **dict.fromkeys(COARSE_LOSS_WEIGHTS if config.double_decoder_consistency else (), config.decoder_loss_alpha),
    }
    changed = {name: weight for name, weight in weights.items() if weight != (LOSS_WEIGHTS | COARSE_LOSS_WEIGHTS)[name]}
    rates = {"lr": config.lr, "schedule": schedule, "clip_norm": config.grad_clip or 0}
    return rates | {"losses": changed} if changed else rates


def run_keys(config: CoquiConfig) -> dict[str, Any]:
    """Translate Coqui's seed, optimizer and checkpoint settings into top-level dstts config keys."""
    optimizer = (config.optimizer_params or OptimizerKeys()).model_dump(mode="json")
    return {
        "seed": config.training_seed,
        "optimizers": {"tacotron2": optimizer},
        "save": {"every": config.save_step, "keep": config.save_n_checkpoints},
    }


def sentences_of(config: CoquiConfig) -> list[str]:
    texts = (each if isinstance(each, str) else next(iter(each), None) for each in config.test_sentences)
    return [text for text in texts if text and text.strip()]


def training_notes(config: CoquiConfig, steps: int) -> list[str]:
    """Return warnings about Coqui training settings that dstts ignores, or that do not suit a run of this length."""
    noam = config.lr_scheduler == "NoamLR"
    by_epoch = noam and config.scheduler_after_epoch
    notes = {
        f"optimizer is {config.optimizer}, and dstts uses RAdam.": config.optimizer.lower() != "radam",
        f"lr_scheduler is {config.lr_scheduler}, and the rate here is constant.": config.lr_scheduler and not noam,
        "Coqui counts this warm-up in epochs (scheduler_after_epoch), and dstts in steps.": by_epoch,
        "The run ends before its warm-up does: raise `steps`, or lower `warmup`.": noam and steps < _warmup(config),
        "loss_masking is off, and dstts never counts padding.": not config.loss_masking,
    }
    return [note for note, applies in notes.items() if applies]
