"""The config that `dstts init` writes for StyleTTS2."""

import math
from collections.abc import Sequence

from dstts.api.family import InitOptions, quoted
from dstts.data.clips import Clip
from dstts.errors import UserError
from dstts.families.styletts2.bases import model_settings
from dstts.families.styletts2.text import looks_like_phonemes

BATCH = 8


def starter(options: InitOptions, clips: Sequence[Clip]) -> str:
    if vars(options)["lora"]:
        raise UserError("--lora is for XTTS. StyleTTS2 is fine-tuned whole.")
    if vars(options)["all_phases"]:
        raise UserError("--all-phases has nothing to add: StyleTTS2's config lists them all. Leave it out.")
    settings, minutes = (
        model_settings({"base": options.required_base()}, None),
        sum(clip.audio.seconds for clip in clips) / 60,
    )
    epochs = max(5, round(50 / max(1.0, minutes / 60) ** 0.4))  # The original recommends 50 for an hour.
    in_ipa = looks_like_phonemes(clips[0].text, clips[0].language)
    lines = [
        f"# {len(clips)} clips, {minutes:.1f} minutes. The batch and the epochs are starting points for that size.",
        "family: styletts2",
        "model:",
        f"  base: {quoted(settings.base)}",
        "  # adversarial: {texts: Data/OOD_texts.txt}  # texts without recordings, for the last phase",
        *options.data_and_folder(),
        "deepspeed: zero2  # zero3 or zero3_offload when memory is short",
        "batch:",
        f"  clips: {BATCH}  # per optimizer step, over all GPUs together",
        "  micro_seconds: 15  # the most in one forward pass on one GPU; changes memory only",
        f"save: {{every: {min(1000, max(10, math.ceil(epochs * len(clips) / BATCH) // 10))}, keep: 5}}",
        "evaluate:  # At each checkpoint the model speaks. Listen in the run's report.html.",
        "  recogniser: null  # It could not be compared with phonemes."
        if in_ipa
        else "  recogniser: openai/whisper-small  # downloaded once, to count the word errors; null does without",
        "phases:",
        f"  - {{name: stage2, epochs: {epochs // 5}}}  # durations, pitch and energy",
        f"  - {{name: diffusion, epochs: {2 * epochs // 5}}}  # the style diffusion too",
        f"  - {{name: slm_adversarial, epochs: {2 * epochs // 5}}}  # and against a speech language model",
    ]
    return "".join(f"{line}\n" for line in lines)
