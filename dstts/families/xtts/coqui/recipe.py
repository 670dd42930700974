"""From a recipe for Coqui's GPT trainer to the keys of our config."""

from pathlib import Path
from typing import Any

from dstts.config.scripts import Script
from dstts.errors import UserError
from dstts.families.first_config import left_behind

_RATE = 22050
_OF_THE_BASE = ("gpt_", "mel_norm_file", "dvae_checkpoint", "tokenizer_file")


def convert_recipe(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Also what the user should know. What the recipe leaves out has Coqui's default."""
    if not (script := Script(path)).calls("GPTTrainerConfig"):
        raise UserError(f"{path} is no recipe for Coqui's XTTS: it makes no GPTTrainerConfig.")
    (keys, unknown), (trainer, more) = script.keywords("GPTTrainerConfig"), script.keywords("TrainerArgs")
    model = keys.pop("model_args", {})
    notes = [f"Converted from {path}. Its batch is taken as that of all GPUs together."]
    try:
        base = model.pop("xtts_checkpoint", None)
        if not (base and Path(base).is_file()):
            base = "coqui/XTTS-v2" if model.get("gpt_use_perceiver_resampler") else "coqui/XTTS-v1"
            notes.append(f"Its xtts_checkpoint is not here, so the base is {base}, which training downloads.")
        shortest, longest = model.pop("min_conditioning_length", 66150), model.pop("max_conditioning_length", 132300)
        losses = {"codes": model.pop("gpt_loss_mel_ce_weight", 1.0), "text": model.pop("gpt_loss_text_ce_weight", 0.01)}
        phase = {"name": "pretrain", "epochs": keys.pop("epochs", 1000), "lr": keys.pop("lr", 5e-6), "losses": losses}
        config = {
            "model": {"base": base, "training": {"reference_seconds": [shortest / _RATE, longest / _RATE]}},
            "batch": {"clips": keys.pop("batch_size", 32) * trainer.pop("grad_accum_steps", 1)},
            "optimizers": {"gpt": keys.pop("optimizer_params", None) or {}},
            "save": {"every": keys.pop("save_step", 10_000), "keep": keys.pop("save_n_checkpoints", 5)},
            "evaluate": {"sentences": [each["text"] for each in keys.pop("test_sentences", ()) if "text" in each]},
            "phases": [phase | {"clip_norm": keys.pop("grad_clip", 0) or 0}],
        }
    except (TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{path} has a setting of the wrong kind ({error}). Compare it with Coqui's recipe.") from error
    if keys.get("optimizer") == "AdamW":
        del keys["optimizer"]
    unread = [*keys, *(f"model_args.{key}" for key in model if not key.startswith(_OF_THE_BASE)), *trainer]
    return config, [*notes, *left_behind([*unknown, *more, *unread])]
