"""Make noisy recordings with a second speaker, to test `dstts tune`: python benchmarks/messy.py OUT [DATA]

DATA is a folder with the datasets voices/ws and ljspeech32, and defaults to $DSTTS_TEST_DATA. The script needs FFmpeg,
and writes these files into OUT:

recs/       14 clean clips of the speaker WS, and interview.m4a, each with a transcript. The interview has more of his
            sentences, questions by the LJSpeech speaker, reverberation, and noise 22 dB below the speech.
clean/      A dataset with the unaltered recordings of all his sentences in recs/.
truth.json  The speaker and the times of each turn in the interview.
"""

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

RATE = 22_050
CLEAN_CLIPS = 14
USABLE_CLIPS = 50  # The later clips of ws are kept for testing the voice.
TOTAL_SECONDS = 222
INTERVIEWER_SECONDS = 21
QUESTIONS = ("LJ001-0004", "LJ001-0006", "LJ001-0011", "LJ001-0016")
PAUSE = 0.6
SNR = 22
RT60 = 0.35
DIRECT_TO_REVERBERANT = 8  # in dB

Audio = NDArray[np.float64]


class Sentence(NamedTuple):
    speaker: str
    path: Path
    text: str

    def read(self) -> Audio:
        audio, rate = soundfile.read(self.path)
        assert rate == RATE, self.path
        return audio


def read_sentences(folder: Path, speaker: str) -> list[Sentence]:
    files = {path.stem: path for path in (folder / "wavs").iterdir()}
    rows = [line.split("|") for line in (folder / "metadata.csv").read_text(encoding="utf-8").splitlines()]
    return [Sentence(speaker, files[row[0]], row[-1]) for row in rows]


def speech_level(audio: Audio) -> float:
    """Return the RMS level of the audio, excluding its pauses."""
    power = np.square(audio[: len(audio) // 512 * 512]).reshape(-1, 512).mean(axis=1)
    return float(np.sqrt(power[power > power.mean() / 30].mean()))


def reverberate(audio: Audio, rt60: float, direct_to_reverberant: float, random: np.random.Generator) -> Audio:
    """Convolve the audio with a synthetic room response: an impulse followed by exponentially decaying noise."""
    time = np.arange(round(rt60 * RATE)) / RATE
    response = random.standard_normal(len(time)) * 10 ** (-3 * time / rt60) * (time > 0.005)
    response *= 10 ** (-direct_to_reverberant / 20) / np.linalg.norm(response)
    response[0] = 1
    size = 1 << (len(audio) + len(response)).bit_length()
    return np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(response, size))[: len(audio)]


def add_noise(audio: Audio, snr: float, random: np.random.Generator) -> Audio:
    """Add fan-like pink noise above 80 Hz to the audio, at a level `snr` dB below the speech."""
    frequencies = np.fft.rfftfreq(len(audio), 1 / RATE)
    spectrum = np.fft.rfft(random.standard_normal(len(audio))) * (frequencies >= 80) / np.sqrt(frequencies + 1)
    noise = np.fft.irfft(spectrum, len(audio))
    return audio + noise * speech_level(audio) / noise.std() * 10 ** (-snr / 20)


def write_interview(turns: list[Sentence], out: Path) -> None:
    pause = np.zeros(round(PAUSE * RATE))
    parts = [pause]
    truth = []
    for turn in turns:
        start = sum(map(len, parts)) / RATE
        audio = turn.read()
        parts += [audio * 0.06 / speech_level(audio), pause]
        times = {"start": round(start, 3), "end": round(start + len(audio) / RATE, 3)}
        truth.append({"speaker": turn.speaker, "clip": turn.path.stem, "text": turn.text} | times)
    random = np.random.default_rng(0)
    audio = add_noise(reverberate(np.concatenate(parts), RT60, DIRECT_TO_REVERBERANT, random), SNR, random)
    command = ["ffmpeg", "-v", "error", "-y", "-f", "f64le", "-ar", str(RATE), "-i", "-", "-b:a", "96k"]
    subprocess.run([*command, str(out / "recs/interview.m4a")], input=audio.tobytes(), check=True)
    (out / "recs/interview.txt").write_text("".join(f"{turn.text}\n" for turn in turns), encoding="utf-8")
    (out / "truth.json").write_text(json.dumps({"recording": "recs/interview.m4a", "turns": truth}, indent=1))


def make(out: Path, data: Path) -> None:
    sentences = read_sentences(data / "voices/ws", "ws")[:USABLE_CLIPS]
    questions = [each for each in read_sentences(data / "ljspeech32", "interviewer") if each.path.stem in QUESTIONS]
    seconds = np.cumsum([soundfile.info(each.path).duration for each in sentences])
    seconds[CLEAN_CLIPS:] += PAUSE * np.arange(len(sentences) - CLEAN_CLIPS)
    sentences = sentences[: seconds.searchsorted(TOTAL_SECONDS - INTERVIEWER_SECONDS)]

    (out / "recs").mkdir(parents=True, exist_ok=True)
    for each in sentences[:CLEAN_CLIPS]:
        shutil.copyfile(each.path, out / "recs" / each.path.name)
        (out / "recs" / f"{each.path.stem}.txt").write_text(f"{each.text}\n", encoding="utf-8")

    answers = sentences[CLEAN_CLIPS:]
    turns = []
    for question, numbers in zip(questions, np.array_split(range(len(answers)), len(questions)), strict=True):
        turns += [question, *(answers[number] for number in numbers)]
    write_interview(turns, out)

    (out / "clean/wavs").mkdir(parents=True, exist_ok=True)
    for each in sentences:
        shutil.copyfile(each.path, out / "clean/wavs" / each.path.name)
    rows = "".join(f"{each.path.stem}|{each.text}\n" for each in sentences)
    (out / "clean/metadata.csv").write_text(rows, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("DSTTS_TEST_DATA"))
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("give DATA, or set DSTTS_TEST_DATA.")
    make(arguments.out, arguments.data)
