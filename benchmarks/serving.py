"""`dstts serve` under the client of OpenAI's package: `python -m benchmarks.serving MODEL`."""

import argparse
import random
import re
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import psutil

from dstts.tools import demo
from tests.support.commands import started
from tests.support.ranks import wait_until

SENTENCES = Path(demo.__file__).with_name("sentences.txt").read_text().splitlines()
PCM_BYTES_A_SECOND, CLIENTS = 48_000, 20


def first_audio(speech):
    def timed(text):
        began, first, size = time.monotonic(), None, 0
        with speech.with_streaming_response.create(model="", voice="", input=text, response_format="pcm") as answer:
            for chunk in answer.iter_bytes():
                first, size = first or time.monotonic() - began, size + len(chunk)
        audio, last = size / PCM_BYTES_A_SECOND, time.monotonic() - began
        return f"first audio after {first:.1f} s, all {audio:.0f} s after {last:.1f} s"

    timed(SENTENCES[1])
    print(f"one sentence: {timed(SENTENCES[0])}\nten: {timed(' '.join(SENTENCES[:10]))}", flush=True)


def crowd(speech):
    texts, start = [f"Caller {number}. Go ahead." for number in range(CLIENTS)], threading.Barrier(CLIENTS)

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
    own = sum(isinstance(each, bytes) and each == say(text) for text, each in answers.items())
    print(
        f"of {CLIENTS} at once, {own} got their own audio, and {len(waits)} a refusal within {max(waits):.2f} s",
        flush=True,
    )


def memory(speech, server, requests):
    rng, words = random.Random(0), re.findall("[a-z]+", " ".join(SENTENCES))
    for number in range(1, requests + 1):
        text, format = " ".join(rng.choices(words, k=rng.randint(1, 8))), rng.choice(["mp3", "wav", "pcm"])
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
        crowd(speech)
        memory(speech, psutil.Process(process.pid), requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=200)
    main(**vars(parser.parse_args()))
