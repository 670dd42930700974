"""Run `dstts serve` in the test's own process, where a test can block the model, and provide clients for it."""

import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlsplit

import av
import httpx
import numpy as np
import openai

from dstts.text.lexicon import Lexicon
from dstts.tools.serve import listening
from dstts.tools.serve.access import Access
from dstts.tools.serve.app import Service
from dstts.tools.serve.speaking import ServedModel
from dstts.tools.serve.voices import VoiceTable

TEXT = "Red and green. Blue is next. Then comes grey."
VOICES = {"af_heart": 3, "am_low": -3, "bm_george": 0}  # with their pitches
RATE = 24_000


@contextmanager
def running(synthesizer, key=None, origins=(), added=None, lexicon=None, queue=4, longest_text=200):
    """Yield the base URL and the uvicorn server, which gives open requests no time when it stops."""
    model = ServedModel(synthesizer, VoiceTable(synthesizer, added or {}), Lexicon.of(lexicon), longest_text)
    server = listening.Server(Service(model, "toy", Access(key, origins), queue), grace_seconds=0)
    with listening.bind("127.0.0.1", 0, key) as listener, ThreadPoolExecutor(1) as thread:
        listener.listen()
        ended = thread.submit(server.run, [listener])
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1", server
        finally:
            server.should_exit = True
        ended.result()


@contextmanager
def serving(synthesizer, **options):
    with running(synthesizer, **options) as (url, _):
        yield url


class Gate:
    """Let a Kokoro generate `allowed` sentences, and block the next ones until the gate is opened."""

    def __init__(self, model, allowed):
        self.entered = 0
        self._turns = threading.Semaphore(allowed)
        self._speak = model._speaker._network.speak
        model._speaker._network.speak = self._held

    def _held(self, *arguments, **options):
        self.entered += 1
        self._turns.acquire(timeout=60)
        return self._speak(*arguments, **options)

    def open(self):
        self._turns.release(99)


@cache
def http():
    return httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=0))


@cache
def client_of(url, key="unused"):
    transport = openai.DefaultHttpxClient(trust_env=False, verify=False)  # Loading certificates takes a while.
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=transport)


def say(url, text=TEXT, voice="af_heart", key="unused", **options):
    """Ask through OpenAI's own client."""
    return client_of(url, key).audio.speech.create(model="tts-1", voice=voice, input=text, **options).content


def post(url, text=TEXT, **fields):
    return http().post(f"{url}/audio/speech", json={"input": text, "response_format": "pcm", **fields})


@contextmanager
def unfinished_request(url, body=b'{"input": "Re', length=100):
    """Send a request by hand, without reading the answer. By default its body is incomplete."""
    head = "POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as connection:
        connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode() + body)
        yield connection


def as_pcm(speech):
    return (speech.audio * 32767).round().astype("<i2").tobytes()


def decoded(content, format, rate=RATE):
    """Return the samples and their rate, as FFmpeg reads them. `rate` is for the formats without a header."""
    raw = {"pcm": "s16le", "mulaw": "mulaw", "ulaw": "mulaw", "alaw": "alaw"}.get(format)
    with av.open(io.BytesIO(content), format=raw, options={"sample_rate": str(rate)} if raw else {}) as container:
        as_floats = av.AudioResampler("flt")
        frames = [each for frame in container.decode(audio=0) for each in as_floats.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].rate
