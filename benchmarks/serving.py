"""Measure the latency, concurrency and memory of `dstts serve`: python -m benchmarks.serving MODEL"""

import argparse
import io
import random
import re
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import openai
import psutil

from dstts.tools import demo
from tests.support.commands import started
from tests.support.ranks import wait_until

SENTENCES = Path(demo.__file__).with_name("sentences.txt").read_text().splitlines()
PCM_BYTES_A_SECOND = 48_000
CLIENTS = 20
REPLIES = ["Sure. I can help with that.", "Thank you for calling. One moment, please.", "I see. Let me check."]
AUDIBLE = 0.01  # -40 dB of full scale


def timed(speech, text, format="pcm"):
    """Request speech for the text, and return the audio and the seconds until its first and its last byte."""
    began = time.monotonic()
    with speech.with_streaming_response.create(model="", voice="", input=text, response_format=format) as answer:
        chunks = answer.iter_bytes()
        content = next(chunks)
        first = time.monotonic() - began
        content += b"".join(chunks)
    return content, first, time.monotonic() - began


def leading_silence(content, format):
    """Return the seconds of silence before the first audible sample of the encoded audio."""
    raw = {"format": "s16le", "options": {"sample_rate": "24000"}} if format == "pcm" else {}
    with av.open(io.BytesIO(content), **raw) as container:
        as_floats = av.AudioResampler("flt")
        frames = [each for frame in container.decode(audio=0) for each in as_floats.resample(frame)]
    audio = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return np.argmax(abs(audio) > AUDIBLE) / frames[0].rate


def first_audio(speech):
    print(f"the first request: first audio after {timed(speech, REPLIES[0])[1]:.2f} s")
    for name, text in {"one sentence": SENTENCES[0], "ten": " ".join(SENTENCES[:10])}.items():
        content, first, last = timed(speech, text)
        seconds = len(content) / PCM_BYTES_A_SECOND
        print(f"{name}: first audio after {first:.1f} s, all {seconds:.0f} s after {last:.1f} s", flush=True)


def formats(speech):
    for format in ("pcm", "wav", "flac", "mp3", "opus", "aac"):
        answers = [timed(speech, text, format) for text in REPLIES]
        first = statistics.median(first for _, first, _ in answers)
        silence = statistics.median(leading_silence(content, format) for content, _, _ in answers)
        print(f"{format}: first audio after {first:.2f} s, with {1000 * silence:.0f} ms of silence", flush=True)


def concurrent_clients(speech):
    texts = [f"Caller {number}. Go ahead." for number in range(CLIENTS)]
    start = threading.Barrier(CLIENTS)

    def say(text):
        return speech.create(model="", voice="", input=text, response_format="pcm").content

    def ask(text):
        start.wait()
        began = time.monotonic()
        try:
            return say(text)
        except openai.RateLimitError:
            return time.monotonic() - began

    with ThreadPoolExecutor(CLIENTS) as pool:
        answers = dict(zip(texts, pool.map(ask, texts), strict=True))
    waits = [each for each in answers.values() if isinstance(each, float)]
    correct = sum(isinstance(each, bytes) and each == say(text) for text, each in answers.items())
    print(
        f"of {CLIENTS} at once, {correct} got their own audio, and {len(waits)} a refusal within {max(waits):.2f} s",
        flush=True,
    )


def memory(speech, server, requests):
    rng = random.Random(0)
    words = re.findall("[a-z]+", " ".join(SENTENCES))
    for number in range(1, requests + 1):
        text = " ".join(rng.choices(words, k=rng.randint(1, 8)))
        format = rng.choice(["mp3", "wav", "pcm"])
        speech.create(model="", voice="", input=text, response_format=format)
        if number % 25 == 0:
            print(f"after {number} requests: {server.memory_info().rss / 2**20:.0f} MB", flush=True)


def main(model, requests):
    with (
        tempfile.TemporaryDirectory() as folder,
        started("dstts", "serve", model, "--port", 0, log=(log := Path(folder, "log")), env={}) as process,
    ):
        wait_until(lambda: "/v1" in log.read_text() or process.poll() is not None)
        url = re.search(r"http://\S+", log.read_text())[0]
        speech = openai.OpenAI(base_url=url, api_key="unused", max_retries=0).audio.speech
        first_audio(speech)
        formats(speech)
        concurrent_clients(speech)
        memory(speech, psutil.Process(process.pid), requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=200)
    main(**vars(parser.parse_args()))
