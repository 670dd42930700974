"""The config that `dstts init` writes for Kokoro."""

from collections.abc import Sequence

from dstts.api.family import InitOptions, quoted
from dstts.data.clips import Clip
from dstts.errors import UserError
from dstts.families.kokoro.bases import model_settings
from dstts.families.kokoro.defaults import CLIPS, STEPS
from dstts.families.styletts2.text import looks_like_phonemes

_LARGEST_BATCH = 32


def starter(options: InitOptions, clips: Sequence[Clip]) -> str:
    if vars(options)["lora"]:
        raise UserError("--lora is for XTTS. Kokoro's `voice` phase alone trains even less.")
    settings = model_settings({"base": options.required_base()}, None)
    minutes, speakers = sum(clip.audio.seconds for clip in clips) / 60, len({clip.speaker for clip in clips})
    # The defaults suit a few minutes of one voice. Each further voice needs as many clips again.
    growth = max(1.0, minutes / speakers / 5) ** 0.5
    batch = min(_LARGEST_BATCH, CLIPS * round(growth * speakers))
    steps = {name: round(count * growth) for name, count in STEPS.items()}
    off = "" if vars(options)["all_phases"] else "# "
    lines = [
        f"# {len(clips)} clips, {minutes:.1f} minutes. The batch and the steps are starting points for that size.",
        "family: kokoro",
        "model:",
        f"  base: {quoted(settings.base)}",
        *options.data_and_folder(),
        "deepspeed: zero2  # zero3 or zero3_offload when memory is short",
        "batch:",
        f"  clips: {batch}  # per optimizer step, over all GPUs together. More GPUs than that would be idle",
        "  micro_seconds: 30  # the most in one forward pass on one GPU; changes memory only",
        "evaluate:  # At each checkpoint the model speaks. Listen in the run's report.html.",
        "  recogniser: null  # It could not be compared with phonemes."
        if looks_like_phonemes(clips[0].text, clips[0].language)
        else "  recogniser: openai/whisper-small  # downloaded once, to count the word errors; null does without",
        "phases:",
        f"  - {{name: voice, steps: {steps['voice']}}}  # only a style for each speaker",
        f"  - {{name: tune, steps: {steps['tune']}}}  # the predictor and the decoder too",
        f"  {off}- {{name: waveform, steps: {steps['waveform']}}}  # against waveform discriminators",
        f"  {off}- {{name: slm_adversarial, steps: {steps['slm_adversarial']}}}  # and against a speech language model",
    ]
    return "".join(f"{line}\n" for line in lines)
