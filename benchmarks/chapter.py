"""Measure `dstts speak --file` on a long text: python -m benchmarks.chapter MODEL FILE OUT.wav

The script prints the CPU time, the memory, the loudness and the error of the word times. Further options are passed to
`dstts speak`, and the text must be English. FFmpeg measures the loudness, and a forced alignment by wav2vec 2.0 gives
the reference for each word's start and end. The documented figures used Kokoro's voice af_heart and `--loudness -19`.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile
import torch
import transformers
from torchaudio.functional import forced_align, merge_tokens

from dstts.audio.files import resample
from dstts.text.sentences import spoken_words

ALIGNER = "facebook/wav2vec2-base-960h"
ALIGNER_RATE = 16_000
FRAME_SECONDS = 0.02
MARGIN_SECONDS = 0.15  # The audio kept around each sentence. It is shorter than the pause between sentences.


def speak(arguments: list[str]) -> None:
    """Run `dstts speak`, and print its peak resident memory in each tenth of its running time."""
    process = psutil.Popen([sys.executable, "-m", "dstts", "speak", *arguments])
    resident = []
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            resident.append(process.memory_info().rss / 2**30)
            seconds = sum(process.cpu_times()[:2])
        time.sleep(0.1)
    if process.returncode:
        sys.exit(process.returncode)
    print(
        f"{seconds:.0f} CPU s. Peak GB in each tenth:", *(f"{part.max():.2f}" for part in np.array_split(resident, 10))
    )


def print_loudness(recording: Path) -> None:
    command = ["ffmpeg", "-nostats", "-i", str(recording), "-af", "ebur128=peak=true", "-f", "null", "-"]
    summary = subprocess.run(command, capture_output=True, text=True, check=True).stderr.rpartition("Summary")[2]
    loudness, peak = re.findall(r"(?:I|Peak): +(\S+)", summary)
    print(f"{soundfile.info(recording).duration:.0f} s of audio at {loudness} LUFS, with a true peak of {peak} dB")


@torch.no_grad()
def timing_errors(recording: Path, segments: list[dict]) -> np.ndarray:
    """Return the seconds by which each word's start and end lag behind the forced alignment, as (words, 2)."""
    model = transformers.Wav2Vec2ForCTC.from_pretrained(ALIGNER)
    vocabulary = transformers.AutoTokenizer.from_pretrained(ALIGNER).get_vocab()
    rate = soundfile.info(recording).samplerate
    errors = []
    for segment in segments:
        offset = max(0.0, segment["start"] - MARGIN_SECONDS)
        stop = round((segment["end"] + MARGIN_SECONDS) * rate)
        audio, _ = soundfile.read(recording, start=round(offset * rate), stop=stop, dtype="float32")
        sound = resample(torch.from_numpy(audio), rate, ALIGNER_RATE)
        emissions = model(((sound - sound.mean()) / sound.std())[None]).logits.log_softmax(-1)
        spellings = ["|".join(spoken_words(word["word"], "en")).upper() for word in segment["words"]]
        spellings = [re.sub("[^A-Z|]", "", spelling) or "A" for spelling in spellings]
        targets = torch.tensor([[vocabulary[letter] for letter in "|".join(spellings)]])
        path, scores = forced_align(emissions, targets)
        spans = merge_tokens(path[0], scores[0])
        first = 0
        for word, spelling in zip(segment["words"], spellings, strict=True):
            start = offset + spans[first].start * FRAME_SECONDS
            end = offset + spans[first + len(spelling) - 1].end * FRAME_SECONDS
            errors.append((word["start"] - start, word["end"] - end))
            first += len(spelling) + 1
    return np.array(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("out", type=Path)
    options, further = parser.parse_known_args()
    times = options.out.with_suffix(".json")
    speak([options.model, "--file", options.file, "--out", str(options.out), "--subtitles", str(times), *further])
    print_loudness(options.out)
    segments = json.loads(times.read_text(encoding="utf-8"))["segments"]
    errors = 1000 * timing_errors(options.out, segments)
    for name, column in zip(["starts", "ends"], errors.T, strict=True):
        median, high = np.percentile(abs(column), [50, 95])
        print(f"{len(column)} word {name}: {median:.0f} ms off at the median, {high:.0f} ms at the 95th percentile")
        print(f"  the median signed error is {np.median(column):+.0f} ms")


if __name__ == "__main__":
    main()
