"""`dstts serve`, through the client of OpenAI's own package."""

import io
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import av
import httpx
import openai
import pytest
import soundfile
import uvicorn

import dstts
from dstts.cli import app
from dstts.tools.serve import _listener
from dstts.tools.serve.app import Service
from tests.support import kokoro
from tests.support.commands import started
from tests.support.ranks import wait_until

TEXT = "Red and green. Blue is next. Then comes grey."


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return kokoro.write_base(tmp_path_factory.mktemp("base"), {"af_heart": 3, "am_low": -3})


@pytest.fixture(scope="module")
def model(base):
    return dstts.load(base)


@pytest.fixture(scope="module")
def url(tmp_path_factory, base):
    log = tmp_path_factory.mktemp("serve") / "log"
    options = ["--port", 0, "--queue", 4, "--max-characters", 200, "--voice", "alloy=am_low"]
    with started("dstts", "serve", base, *options, log=log) as process:
        wait_until(lambda: "/v1" in log.read_text() or process.poll() is not None)
        yield re.search(r"http://127\.0\.0\.1:\d+/v1", log.read_text())[0]
    assert log.read_text().splitlines()[1:] == []


def client_of(url, key="unused"):
    return openai.OpenAI(
        base_url=url, api_key=key, max_retries=0, http_client=openai.DefaultHttpxClient(trust_env=False)
    )


def say(url, text=TEXT, voice="af_heart", key="unused", **options):
    return client_of(url, key).audio.speech.create(model="tts-1", voice=voice, input=text, **options).content


def as_pcm(speech):
    return (speech.audio * 32767).round().astype("<i2").tobytes()


@contextmanager
def serving(synthesizer, key=None, queue=1):
    """In this process, so that a test can hold the model up."""
    service = Service(synthesizer, "toy", {name: name for name in synthesizer.voices}, key, 200, queue)
    server = uvicorn.Server(uvicorn.Config(service.app, log_level="warning"))
    with _listener("127.0.0.1", 0, key) as listener, ThreadPoolExecutor(1) as thread:
        thread.submit(server.run, [listener])
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            server.should_exit = True


@pytest.mark.parametrize("text", ["Red.", TEXT])
def test_wav_flac_and_pcm_hold_the_models_own_samples(url, model, text):
    expected = as_pcm(model.speak(text, voice="am_low", speed=0.8, seed=3))
    options = {"voice": "alloy", "speed": 0.8, "extra_body": {"seed": 3}}
    assert say(url, text, response_format="pcm", **options) == expected
    for format in ("wav", "flac"):
        audio, rate = soundfile.read(io.BytesIO(say(url, text, response_format=format, **options)), dtype="int16")
        assert (audio.tobytes(), rate) == (expected, 24_000)


@pytest.mark.parametrize("text", ["Red.", TEXT])
@pytest.mark.parametrize("format", [None, "opus", "aac"])
def test_the_lossy_formats_are_whole_and_mp3_is_the_default(url, model, text, format):
    content = say(url, text, **({"response_format": format} if format else {}))
    with av.open(io.BytesIO(content)) as container:
        assert container.streams.audio[0].codec.canonical_name == (format or "mp3")
        seconds = [sum(frame.samples / frame.rate for frame in container.decode(audio=0))]
    seconds += [] if format == "aac" else [soundfile.info(io.BytesIO(content)).duration]
    assert seconds == pytest.approx([len(model.speak(text).audio) / 24_000] * len(seconds), abs=0.1)


def test_pcm_has_24_khz_whatever_the_model_has(exported):
    model = dstts.load(exported)
    with serving(model) as url, pytest.warns(UserWarning, match="did not stop"):
        seconds = len(say(url, "e", "ann", response_format="pcm")) / 2 / 24_000
        assert model.sample_rate != 24_000
        assert seconds == pytest.approx(len(model.speak("e", voice="ann").audio) / model.sample_rate, abs=0.002)


@pytest.mark.parametrize("format", ["pcm", "wav", "mp3"])
def test_the_first_sentence_arrives_before_the_second_is_made_and_leaving_frees_the_place(base, format):
    model, turns, said = dstts.load(base), threading.Semaphore(1), []
    network = model._speaker._network
    speak = network.speak
    network.speak = lambda *arguments: (turns.acquire(timeout=60), said.append(1), speak(*arguments))[2]
    with serving(model) as url:
        create = client_of(url).audio.speech.with_streaming_response.create
        with create(model="any", voice="af_heart", input=TEXT * 4, response_format=format) as response:
            chunks = response.iter_bytes(1000)
            assert len(next(chunks)) == 1000 and len(said) == 1
            with pytest.raises(openai.RateLimitError, match="queue is full"):
                say(url)
        wait_until(lambda: post(url, {"input": "Red.", "speed": 9}, 1) != 429)  # It gets the place, and says nothing.
        turns.release(99)
        wait_until(lambda: post(url, {"input": "Red.", "speed": 9}) == 400)  # The one before has left by then.
        assert say(url, "Red.") and len(said) <= 3


def post(url, body, timeout=60):
    """The status, or None if it is still waiting."""
    try:
        return httpx.post(f"{url}/audio/speech", json=body, timeout=timeout, trust_env=False).status_code
    except httpx.ReadTimeout:
        return None


def test_twenty_clients_each_get_their_own_text_or_a_refusal(url, model):
    texts, start = [f"{'Red ' * (1 + n % 5)}{n}. " * 3 for n in range(20)], threading.Barrier(20)

    def ask(text):
        speech = client_of(url).audio.speech
        start.wait()
        try:
            return speech.create(model="any", voice="af_heart", input=text, response_format="pcm").content
        except openai.RateLimitError:
            return None

    with ThreadPoolExecutor(20) as pool:
        answers = {text: answer for text, answer in zip(texts, pool.map(ask, texts), strict=True) if answer}
    assert len(answers) >= 4
    assert answers == {text: as_pcm(model.speak(text)) for text in answers}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"voice": "af_hart"}, "Did you mean 'af_heart'"),
        ({"voice": __file__}, "unknown voice"),
        ({"text": "a" * 201}, "201 characters, and may have 200"),
        ({"text": "..."}, "nothing that the model can pronounce"),
        ({"speed": 5}, "between 0.25 and 4"),
        ({"response_format": "wma"}, "unknown response_format"),
        ({"instructions": "Whisper it."}, "follows no instructions"),
        ({"stream_format": "sse"}, "stream_format"),
        ({"extra_body": {"language": "zz"}}, "does not speak 'zz'"),
    ],
)
def test_a_mistake_gets_a_message_and_keeps_no_place(url, options, message):
    for _ in range(5):
        with pytest.raises(openai.BadRequestError, match=message):
            say(url, **options)


def test_it_lists_its_voices_and_refuses_what_a_web_page_could_send(url, base):
    assert [each.id for each in client_of(url).models.list()] == [base.name]
    with httpx.Client(base_url=url, trust_env=False) as http:
        assert http.get("audio/voices").json()["voices"] == ["af_heart", "am_low", "alloy"]
        assert http.get("audio/voices", headers={"Host": "example.com"}).status_code == 403
        assert http.post("audio/speech", content='{"input": "Red."}').status_code == 415
        assert http.post("audio/speech", json={"input": "a" * 20_000}).status_code == 413
        assert http.post("audio/speech", content="{", headers={"Content-Type": "application/json"}).status_code == 400


def test_a_key_guards_every_route(model):
    with serving(model, key="secret") as url:
        assert say(url, "Red.", key="secret")
        with pytest.raises(openai.AuthenticationError):
            say(url, "Red.", key="secre")
        assert {httpx.get(f"{url}/{route}", trust_env=False).status_code for route in ("models", "audio/voices")} == {
            401
        }


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--host", "0.0.0.0"], "needs a key"), (["--host", ""], "needs a key"), (["--key", ""], "not empty")],
)
def test_another_address_needs_a_key_before_anything_is_bound_or_loaded(options, message, monkeypatch):
    monkeypatch.delenv("DSTTS_API_KEY", raising=False)
    with pytest.raises(dstts.UserError, match=message):
        app(["serve", "no-such-model", *options], standalone_mode=False)
