"""Translate upstream StyleTTS2 training configs into dstts configs, as docs/styletts2.md describes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat

from dstts.api import Config, ConfigError, Section, Translation, merge_settings, styletts, text, validate_settings
from dstts.errors import Key, dotted
from dstts.families.styletts2.config import PRESETS, Settings
from dstts.families.styletts2.convert import checkpoints, names
from dstts.families.styletts2.phases import PHASES, losses_of, trained_in
from dstts.nn import slm
from dstts.nn.styletts.names import leaves, nested

PATH_KEYS = (
    *("log_dir", "train_data", "val_data", "root_path", "ood_data", "pretrained_model", "first_stage_path"),
    *("f0_path", "asr_path", "asr_config", "plbert_dir"),
)

_PLACES: dict[Key, Key] = {("log_dir",): ("run_dir",), ("data_params", "ood_data"): ("model", "adversarial", "texts")}
_ROOT: Key = ("data_params", "root_path")
_HELPERS = names.key_table("", "model.pretrained", asr_path="aligner", f0_path="pitch", plbert_dir="bert")
_NUMBERS = (
    names.key_table("", "batch", batch_size="clips")
    | names.key_table("", "save", save_freq="epochs")
    | names.key_table("", "model.training", max_len="crop_frames")
    | names.key_table("data_params", "model.adversarial", min_length="shortest_text")
    | names.key_table(
        "slmadv_params",
        "model.adversarial",
        batch_percentage="batch_share",
        iter="discriminator_every",
        thresh="norm_threshold",
        scale="gradient_scale",
        sig="sigma",
    )
    | {upstream: ("model", *target) for upstream, target in names.OPTIONS.items()}
)
_SIZES: dict[Key, Key] = {upstream: ("model", *target) for upstream, target in names.SIZES.items()}
_WEIGHTS = {
    **{"mel": "mel", "generator": "gen", "slm_features": "slm", "monotonic": "mono", "s2s": "s2s", "pitch": "f0"},
    **{"energy": "norm", "duration": "dur", "duration_ce": "ce", "style": "sty", "diffusion": "diff"},
}
_RATES = {"bert": "bert_lr", "decoder": "ft_lr", "style_encoder": "ft_lr"}  # These apply from stage 2 on.
_FIXED: dict[Key, int] = {
    ("model_params", "n_mels"): styletts.MEL_BANDS,
    ("model_params", "slm", "sr"): slm.SAMPLE_RATE,
}
_IGNORED: dict[Key, str] = {
    ("device",): "the launcher chooses it",
    ("log_interval",): "every step is logged",
    ("asr_config",): "the aligner's tensors give its sizes",
    ("model_params", "slm", "hidden"): "the SLM gives it",
    ("model_params", "slm", "nlayers"): "the SLM gives it",
    ("model_params", "max_conv_dim"): "StyleTTS2 never reads it",
    ("optimizer_params", "pct_start"): "StyleTTS2 never steps its rate schedule",
}
_SLM_CROP: tuple[Key, Key] = (("slmadv_params", "min_len"), ("slmadv_params", "max_len"))
_SIGMA_DATA: Key = ("model_params", "diffusion", "dist", "sigma_data")


class _PhaseStarts(Section):
    tma_epoch: NonNegativeFloat = 50
    diff_epoch: NonNegativeFloat = 20
    joint_epoch: NonNegativeFloat = 50


class _Schedule(Section):
    """Hold the upstream config keys that set a run's starting weights and its length, with upstream's defaults."""

    epochs: NonNegativeFloat | None = None
    epochs_1st: NonNegativeFloat = 200
    epochs_2nd: NonNegativeFloat = 200
    loss_params: _PhaseStarts = _PhaseStarts()
    pretrained_model: str | None = None
    first_stage_path: str | None = None
    second_stage_load_pretrained: bool = False
    load_only_params: bool = True


_SCHEDULE: tuple[Key, ...] = tuple(key for key, _ in leaves(_Schedule().model_dump()))
_KNOWN: tuple[Key, ...] = (
    *(*_PLACES, *_HELPERS, *_NUMBERS, *_SIZES, *_FIXED, *_IGNORED, *_SLM_CROP, *_SCHEDULE),
    *(_ROOT, ("data_params", "train_data"), ("data_params", "val_data")),
    *(("loss_params", f"lambda_{name}") for name in _WEIGHTS.values()),
    *(("optimizer_params", name) for name in ("lr", *_RATES.values())),
)


@dataclass
class _Draft:
    """Collect the values of a translated config, and record which upstream key each one came from."""

    given: Mapping[Key, Any]
    values: dict[Key, Any] = field(default_factory=lambda: {("family",): "styletts2"})
    origins: dict[Key, Key] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def put(self, target: Key, value: Any, upstream: Key) -> None:
        self.values[target] = value
        self.origins[target] = upstream

    def copy(self, table: Mapping[Key, Key]) -> None:
        for upstream, target in table.items():
            if upstream in self.given:
                self.put(target, self.given[upstream], upstream)


def translate(tree: Mapping[str, Any]) -> Translation | None:
    """Translate an upstream StyleTTS2 config, or return None for any other. Any dstts keys in it take precedence."""
    if not tree.keys() & {"model_params", "data_params"}:
        return None
    dstts_keys = {key: value for key, value in tree.items() if key in Config.model_fields}
    given = {key: value for key, value in leaves(tree) if key[0] not in dstts_keys and value not in (None, "")}
    _check_keys(given)
    schedule = validate_settings(_Schedule, nested({key: given[key] for key in _SCHEDULE if key in given}))
    dstts_model = dstts_keys["model"] if isinstance(dstts_keys.get("model"), Mapping) else {}
    draft = _Draft(given)
    _copy_data(draft, has_dstts_data="data" in dstts_keys)
    _copy_model(draft, by_preset=bool(dstts_model.get("preset")))
    draft.put(("model", "training", "fine_tune"), schedule.epochs is not None, ("epochs",))
    if dstts_model.get("preset") or dstts_model.get("base"):
        from_scratch = not dstts_model.get("base")
    else:
        from_scratch = _choose_base(draft, schedule)
    _drop_stale_sigma_data(draft, has_base=("model", "base") in draft.values or bool(dstts_model.get("base")))
    if not dstts_keys.get("phases"):
        _add_phases(draft, schedule, with_first_stage=from_scratch and schedule.epochs is None, dstts_model=dstts_model)
    if isinstance(dstts_keys.get("batch"), Mapping) and dstts_keys["batch"].get("seconds"):
        draft.values.pop(("batch", "clips"), None)
    if ignored := [f"{dotted(key)} ({reason})" for key, reason in _IGNORED.items() if key in given]:
        draft.notes.append(f"these keys of the StyleTTS2 config have no effect: {'; '.join(ignored)}.")
    return Translation(merge_settings(nested(draft.values), dstts_keys), draft.origins, tuple(draft.notes))


def _check_keys(given: Mapping[Key, Any]) -> None:
    """Raise an error for an unknown key in an upstream config, or for a value that dstts cannot change."""
    for key, value in given.items():
        if key in _FIXED and value != str(_FIXED[key]):
            raise ConfigError(key, f"the networks fit only {_FIXED[key]}, not {value}.")
        if key in _KNOWN:
            continue
        depth = max(n for n in range(len(key) + 1) if any(known[:n] == key[:n] for known in _KNOWN))
        if depth == len(key):
            raise ConfigError(key, f"expected a section of `key: value` pairs, not {value!r}.")
        choices = [str(known[depth]) for known in _KNOWN if known[:depth] == key[:depth] and len(known) > depth]
        if not choices:
            raise ConfigError(key[:depth], "expected a single value, not a section.")
        choices += [] if depth else list(Config.model_fields)
        raise ConfigError(key[: depth + 1], f"unknown key. {text.suggest(str(key[depth]), dict.fromkeys(choices))}")


def _copy_data(draft: _Draft, has_dstts_data: bool) -> None:
    draft.copy(_PLACES)
    for target, upstream in (("train", "train_data"), ("eval", "val_data")):
        key = ("data_params", upstream)
        if key in draft.given:
            draft.copy({key: ("data", target, "path"), _ROOT: ("data", target, "audio_dir")})
            draft.origins["data", target] = key
        elif target == "train" and not has_dstts_data:
            raise ConfigError(key, "give the list of the training clips.")


def _copy_model(draft: _Draft, by_preset: bool) -> None:
    draft.copy(_NUMBERS)
    if any(key in draft.given for key in _SLM_CROP):
        usual = Settings().adversarial.crop_frames
        crop = [draft.given.get(key, frames) for key, frames in zip(_SLM_CROP, usual, strict=True)]
        draft.put(("model", "adversarial", "crop_frames"), crop, ("slmadv_params",))
    if by_preset:
        draft.values.pop(("model", "slm", "name"), None)
        draft.notes.append("model.preset replaces the StyleTTS2 config's sizes, its SLM and its pretrained files.")
    else:
        draft.copy(_SIZES)
        draft.copy(_HELPERS)


def _choose_base(draft: _Draft, schedule: _Schedule) -> bool:
    """Choose the base model as upstream's three training scripts would. Return whether stage 1 must be trained."""
    pretrained = schedule.pretrained_model and Path(schedule.pretrained_model)
    loads_all_stages = (
        pretrained and schedule.second_stage_load_pretrained and not checkpoints.is_first_stage(pretrained)
    )
    folder = Path(str(draft.values.get(("run_dir",), "")))
    first_stage = schedule.first_stage_path and folder / schedule.first_stage_path
    past_first_stage = schedule.epochs is not None or not schedule.epochs_1st

    if not (
        schedule.epochs_1st or schedule.epochs or pretrained or (first_stage and first_stage.expanduser().exists())
    ):
        where = f"at {first_stage}" if first_stage else "in first_stage_path"
        raise ConfigError(
            ("epochs_1st",), f"0 leaves out stage 1, and no trained one is {where}. Give one, or some epochs."
        )
    if not loads_all_stages and first_stage and (past_first_stage or first_stage.expanduser().exists()):
        draft.put(("model", "base"), str(first_stage.expanduser().absolute()), ("first_stage_path",))
        draft.put(("model", "base_stage"), "first", ("first_stage_path",))
        draft.notes.append(f"stage 1 is taken from {first_stage}, and not trained. first_stage_path= trains it.")
        return False
    if pretrained:
        draft.put(("model", "base"), str(pretrained), ("pretrained_model",))
        draft.put(("model", "base_stage"), "all" if loads_all_stages else "first", ("pretrained_model",))
        if not schedule.load_only_params:
            draft.notes.append(
                f"load_only_params: false is not honoured. Only the weights of {pretrained} are loaded, not its "
                "optimizer or its epoch, so lower the epochs by those that it has done. A dstts run resumes whole."
            )
    elif schedule.epochs is not None:
        draft.notes.append("pretrained_model is empty, so the fine-tuning starts from random weights.")
    return not loads_all_stages


def _drop_stale_sigma_data(draft: _Draft, has_base: bool) -> None:
    """Drop the config's `sigma_data` if it is NaN, or if it is estimated anyway and the base has a better start."""
    estimated = str(draft.values.get(("model", "noise", "estimate_sigma_data"))).lower() not in ("false", "no", "off")
    if checkpoints.is_unmeasured(draft.given.get(_SIGMA_DATA)) or (has_base and estimated):
        draft.values.pop(_NUMBERS[_SIGMA_DATA], None)


def _add_phases(draft: _Draft, schedule: _Schedule, with_first_stage: bool, dstts_model: Mapping[str, Any]) -> None:
    """Convert upstream's epoch thresholds, learning rates and loss weights into a list of dstts phases."""
    starts = schedule.loss_params
    first = schedule.epochs_1st if with_first_stage else 0
    second = schedule.epochs_2nd if schedule.epochs is None else schedule.epochs
    if starts.joint_epoch < min(starts.diff_epoch, second):
        raise ConfigError(
            ("loss_params", "joint_epoch"), "that phase needs the diffusion. Make it at least diff_epoch."
        )
    tma = min(starts.tma_epoch, first)
    diffusion = min(starts.diff_epoch, second)
    joint = min(starts.joint_epoch, second)
    lengths = dict(zip(PHASES, (tma, first - tma, diffusion, joint - diffusion, second - joint), strict=True))
    if not any(lengths.values()):
        raise ConfigError(("epochs_2nd" if schedule.epochs is None else "epochs",), "0 epochs leave nothing to train.")

    settings = _phase_settings(draft, dstts_model)
    phases = []
    for index, name in enumerate(name for name in PHASES if lengths[name]):
        rates = _RATES if name in PHASES[2:] else {}
        tables = {
            "lr": {each: ("optimizer_params", rates.get(each, "lr")) for each in trained_in(name, settings)},
            "losses": {n: ("loss_params", f"lambda_{_WEIGHTS[n]}") for n in losses_of(name, settings) if n in _WEIGHTS},
        }
        phase: dict[str, Any] = {"name": name, "epochs": lengths[name]}
        for section, table in tables.items():
            phase[section] = {
                target: draft.given[upstream] for target, upstream in table.items() if upstream in draft.given
            }
            draft.origins |= {("phases", index, section, target): upstream for target, upstream in table.items()}
        phases.append(phase)
    draft.values["phases",] = phases


def _phase_settings(draft: _Draft, dstts_model: Mapping[str, Any]) -> Settings:
    """Return settings with only `aligner.kind` and `fine_tune` set, which decide a phase's losses and components."""
    preset = PRESETS.get(str(dstts_model.get("preset")), {})
    merged = dict(leaves(merge_settings(merge_settings(preset, nested(draft.values)["model"]), dstts_model)))
    deciding: tuple[Key, ...] = (("aligner", "kind"), ("training", "fine_tune"))
    return validate_settings(Settings, nested({key: merged[key] for key in deciding if key in merged}), ("model",))
