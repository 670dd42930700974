"""The config that `dstts init` writes for XTTS."""

import math
from collections.abc import Sequence
from pathlib import Path

from dstts.api.family import InitOptions, quoted
from dstts.data.clips import Clip
from dstts.families.first_config import as_yaml, remarks
from dstts.families.xtts.bases import open_base
from dstts.families.xtts.config import Settings
from dstts.families.xtts.coqui.recipe import convert_recipe
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.text import TextTokenizer

LICENCE = "Coqui's published weights, and what is trained from them, are for non-commercial use only (CPML)."


def starter(options: InitOptions, clips: Sequence[Clip]) -> str:
    if options.base_is_script:
        return _from_recipe(options)
    location = Settings(base=options.required_base()).base
    assert location is not None
    base, minutes = open_base(location), sum(clip.audio.seconds for clip in clips) / 60
    known, heard = set(TextTokenizer(base.tokenizer).languages), {language_tag(clip.language) for clip in clips}
    new_language, lora = bool(heard - known), vars(options)["lora"]
    notes = []
    if lora is None and heard.isdisjoint(known):
        lora = True
        notes.append(
            "The data has none of the base's languages, so only adapters and the text's tables are trained, and the "
            "base's own weights stay. --no-lora trains all of them, which makes it forget those languages unless a "
            "second --data has some."
        )
    # From 30 s and 10 epochs for ten minutes, to Coqui's own batch and 2 epochs for a thousand hours.
    size = max(1.0, minutes / 10)
    seconds = min(1600, 10 * round(3 * math.sqrt(size)))
    epochs = max(2, round(10 / size**0.2)) * (3 if new_language else 1)
    steps = math.ceil(epochs * minutes * 60 / seconds)
    # Discriminators need 200 steps to ease in, however small the dataset.
    later = [max(epochs // share, math.ceil(400 * seconds / (minutes * 60))) for share in (2, 4)]
    off = "" if vars(options)["all_phases"] else "# "

    lines = [
        f"# {len(clips)} clips, {minutes:.1f} minutes. The batch and the epochs are starting points for that size.",
        f"# {LICENCE}" if base.from_coqui else None,
        *remarks(notes),
        "family: xtts",
        "model:",
        f"  base: {quoted(location)}",
        f"  {'' if lora else '# '}lora: {{rank: 16}}  # train small adapters, not the whole GPT",
        *options.data_and_folder("new to this model: its tokens are learnt from the data" * new_language),
        "deepspeed: zero2  # zero3 or zero3_offload when memory is short",
        "batch:",
        f"  seconds: {seconds}  # audio per optimizer step, over all GPUs together",
        "  micro_seconds: 30  # the most in one forward pass on one GPU; changes memory only",
        f"save: {{every: {min(1000, max(10, steps // 5))}, keep: 5}}",
        "evaluate:  # At each checkpoint the model speaks. Listen in the run's report.html.",
        "  recogniser: openai/whisper-small  # downloaded once, to count the word errors; null does without",
        "phases:",
        f"  - {{name: pretrain, epochs: {epochs}}}  # the GPT alone, for about {steps} steps",
        f"  {off}- {{name: joint, epochs: {later[0]}}}  # the vocoder too, with waveform discriminators",
        f"  {off}- {{name: slm_adversarial, epochs: {later[1]}}}  # and against a speech language model",
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _from_recipe(options: InitOptions) -> str:
    config, notes = convert_recipe(Path(options.required_base()))
    if vars(options)["lora"]:
        config["model"]["lora"] = {"rank": 16}
    if vars(options)["all_phases"]:
        config["phases"] += [{"name": "joint"}, {"name": "slm_adversarial"}]
    lines = [*remarks(notes), f"# {LICENCE}", "family: xtts", *options.data_and_folder(), as_yaml(config)]
    return "".join(f"{line}\n" for line in lines)
