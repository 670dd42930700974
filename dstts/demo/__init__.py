"""From nothing to a scored voice: corpus, four phases, export, speech, word error rate."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from dstts import files
from dstts.data.audio import resample
from dstts.data.clips import Clip
from dstts.data.listing import read_dataset
from dstts.demo import judge
from dstts.demo.corpus import digit_strings, write_corpus
from dstts.demo.espeak import Espeak
from dstts.errors import UserError, first_line
from dstts.export import export_run
from dstts.resolve import resolve_config
from dstts.run import launch_ranks
from dstts.speech import slm
from dstts.synthesis import load

CONFIG = Path(__file__).with_name("demo.yaml")


def run_demo(out: Path, seed: int, ranks: int | None, clips: int, strings: int, overrides: Sequence[str]) -> int:
    started = time.monotonic()
    _say("1/4 making a corpus of spoken digits")
    espeak = Espeak(words_per_minute=150, word_gap=8)
    for name, texts in zip(("corpus", "unseen"), digit_strings(seed, clips, strings), strict=True):
        if not (out / name).exists():  # espeak-ng varies a little, and a resumed run must find the same clips.
            write_corpus(out / name, texts, espeak)
        elif [clip.text for clip in read_dataset(out / name, "en").clips] != texts:
            raise UserError(f"{out} holds a demo with another seed or size. Delete it, or choose another --out.")

    _say("2/4 training")
    # As JSON, which is YAML too, so that any folder name survives.
    places = [f"run_dir={json.dumps(str(out))}", f"data.train={json.dumps(str(out / 'corpus'))}"]
    overrides = _without_slm_if_unavailable([*places, f"seed={seed}", *overrides])
    if status := launch_ranks(CONFIG, overrides, ranks or min(2, torch.cuda.device_count() or 2)):
        return status

    _say(f"3/4 exporting to {out / 'export'}, and speaking {strings} unseen strings into {out / 'speech'}")
    export_run(resolve_config(CONFIG, overrides).run_dir, out / "export")
    synthesizer, unseen = load(out / "export"), read_dataset(out / "unseen", "en").clips
    spoken = []
    for clip in unseen:
        speech = synthesizer.speak(clip.text, voice=clip.speaker)
        speech.save(out / "speech" / clip.audio.path.name)
        spoken.append(resample(torch.from_numpy(speech.audio), speech.sample_rate, judge.SAMPLE_RATE))

    _say(f"4/4 scoring with {judge.RECOGNISER}, limited to digits")
    _score(unseen, spoken, out / "scores.json")
    _say(f"done in {time.monotonic() - started:.0f} s. Try: dstts speak {out / 'export'} --text '3 1 4' --out pi.wav")
    return 0


def _without_slm_if_unavailable(overrides: Sequence[str]) -> list[str]:
    """Download the SLM now, or change the overrides so that they leave it out."""
    _quieten_transformers()
    config = resolve_config(CONFIG, overrides)
    name = config.model["slm"]["name"]
    try:
        slm.load_backbone(name, slm.SlmDiscriminator(slm.backbone_config(name), head_channels=1))
    except UserError as error:
        cause = first_line(error.__cause__ or error)
        _say(f"warning: could not get the SLM {name}, so the demo goes on without it. ({cause})")
        phases = [phase.model_dump(mode="json") for phase in config.phase_list if phase.name != "slm_adversarial"]
        for phase in phases:
            if phase["name"] == "joint":
                phase["losses"]["slm_features"] = 0
        # Those of single phases are in this list already, and may name the one that is gone.
        return [*(each for each in overrides if not each.lower().startswith("phases.")), f"phases={json.dumps(phases)}"]
    return list(overrides)


def _score(unseen: Sequence[Clip], spoken: Sequence[torch.Tensor], report: Path) -> None:
    try:
        recogniser = judge.DigitRecogniser()
    except OSError as error:
        _say(f"warning: could not get {judge.RECOGNISER}, so there is no score. ({first_line(error)})")
        return
    texts = [clip.text for clip in unseen]
    heard = {
        "model": recogniser.transcribe(spoken),
        "recordings": recogniser.transcribe([clip.audio.read(judge.SAMPLE_RATE) for clip in unseen]),
    }
    rates = {name: judge.word_error_rate(texts, transcripts) for name, transcripts in heard.items()}
    files.write_bytes(report, files.to_json({"word_error_rate": rates, "texts": texts, "heard": heard}))
    _say(f"word error rate: {rates['model']:.1%} for the model, {rates['recordings']:.1%} for the recordings")


def _quieten_transformers() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


def _say(message: str) -> None:
    print(message, flush=True)
