"""Count the one-word and two-word texts that a model says correctly: python -m benchmarks.short_texts MODEL...

A MODEL is anything that `dstts speak` accepts, including an export in the format `kokoro` or `onnx`. A text counts as
correct if Whisper transcribes exactly its words. The styles of those exports are not fitted to any of these texts.
"""

import argparse
from collections.abc import Sequence

import torch

import dstts
from dstts.audio.files import resample
from dstts.nn.whisper import SAMPLE_RATE, Whisper
from dstts.text.sentences import spoken_words

TEXTS = (
    *("Right.", "Please.", "Goodbye.", "What?", "Listen!", "Exactly.", "Fine.", "Really?", "Later.", "Welcome."),
    *("Careful!", "Perfect.", "Next.", "Who?", "Morning.", "Nothing.", "Coffee?", "Done.", "Tomorrow.", "Run!"),
    *("Good night.", "Excuse me.", "Me too.", "Sit down.", "Why not?", "Hold on.", "I see.", "Well done!", "Go home."),
    "Too late.",
)


def misheard(model: str, whisper: Whisper, texts: Sequence[str] = TEXTS) -> dict[str, str]:
    """Generate speech for the texts, and return Whisper's transcript of each text that it transcribes wrongly."""
    synthesizer = dstts.load(model)
    speeches = map(synthesizer.speak, texts)
    sounds = (resample(torch.from_numpy(each.audio), each.sample_rate, SAMPLE_RATE) for each in speeches)
    heard = {text: each.text for text, each in zip(texts, whisper.transcribe(sounds, "en"), strict=True)}
    return {text: words for text, words in heard.items() if spoken_words(words, "en") != spoken_words(text, "en")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--whisper", default="openai/whisper-base")
    options = parser.parse_args()
    whisper = Whisper(options.whisper, "--whisper", torch.device("cpu"))
    for model in options.models:
        wrong = misheard(model, whisper)
        print(f"{model}: {len(TEXTS) - len(wrong)} of {len(TEXTS)}. Misheard: {wrong}", flush=True)


if __name__ == "__main__":
    main()
