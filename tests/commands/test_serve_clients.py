"""Replay the requests of real clients that set only the base URL, and check what each reads from the response.

LiveKit's and Pipecat's were recorded from the running packages. The others are read from the clients' source.
"""

import base64
import json

import pytest

import dstts
from tests.support import kokoro
from tests.support.serving import RATE, VOICES, as_pcm, decoded, http, post, serving

TEXT = "Red. Blue."
# livekit-plugins-openai 1.8.9
LIVEKIT = {"model": "gpt-4o-mini-tts", "voice": "ash", "response_format": "mp3", "speed": 1.0, "stream_format": "sse"}
# pipecat-ai 1.15.0
PIPECAT = {"model": "gpt-4o-mini-tts", "voice": "alloy", "response_format": "pcm"}
WANT_MP3 = {
    "Open WebUI": {"model": "tts-1", "voice": "alloy"},
    "SillyTavern": {"model": "tts-1", "voice": "shimmer", "response_format": "mp3", "speed": 1},
    # Without a prompt, its OpenAI integration sends the string "None".
    "Home Assistant": {
        "model": "gpt-4o-mini-tts",
        "voice": "marin",
        "instructions": "None",
        "speed": 1.0,
        "response_format": "mp3",
    },
    "sfortis/openai_tts": {"model": "tts-1", "voice": "alloy", "response_format": "mp3", "speed": 1.0},
}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # No field of theirs is unknown.


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dstts.load(kokoro.write_base(tmp_path_factory.mktemp("base"), VOICES))


@pytest.fixture(scope="module")
def url(model):
    with serving(model) as url:
        yield url


def send(url, body, text=TEXT):
    headers = {"Authorization": "Bearer dummy", "Accept": "application/octet-stream"}
    return http().post(f"{url}/audio/speech", json={"input": text, **body}, headers=headers).raise_for_status()


def audio_in_events(answer):
    assert answer.headers["content-type"].startswith("text/event-stream")
    lines = answer.text.removesuffix("\n\n").split("\n\n")
    assert all(line.startswith("data: ") and len(line) < 2**16 for line in lines)
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert {each["type"] for each in deltas} == {"speech.audio.delta"}
    assert done["type"] == "speech.audio.done"
    assert set(done["usage"]) == {"input_tokens", "output_tokens", "total_tokens"}
    return b"".join(base64.b64decode(each["audio"]) for each in deltas)


def test_livekit_gets_its_mp3_in_events(url):
    answer = send(url, LIVEKIT)
    assert audio_in_events(answer) == post(url, TEXT, response_format="mp3").content
    assert answer.headers["x-request-id"]  # It warns without one.


def test_events_stay_short_and_hold_the_models_own_samples(url, model):
    text = "Red. [pause:3s] Blue."
    assert audio_in_events(post(url, text, stream_format="sse")) == as_pcm(model.speak(text))


@pytest.mark.parametrize("more", [{}, {"instructions": "Speak warmly."}])
def test_pipecat_gets_pcm_at_24_khz(url, model, more):
    assert send(url, PIPECAT | more).content == as_pcm(model.speak(TEXT))


@pytest.mark.parametrize("client", WANT_MP3)
def test_a_client_gets_the_default_voice_as_mp3(url, client):
    answer = send(url, WANT_MP3[client])
    assert answer.headers["content-type"] == "audio/mpeg"
    assert answer.content == post(url, TEXT, voice="af_heart", response_format="mp3").content


def test_open_webui_can_list_the_voices_and_the_model(url):
    voices = http().get(f"{url}/audio/voices").json()["voices"]
    assert {voice["id"]: voice["name"] for voice in voices} == {name: name for name in VOICES}
    assert [model["id"] for model in http().get(f"{url}/audio/models").json()["models"]] == ["toy"]


def test_the_home_assistant_component_can_check_its_key_with_a_full_stop(url):
    """Send the request with which sfortis/openai_tts checks its key during setup."""
    answer = send(url, {"model": "tts-1", "voice": "alloy", "response_format": "mp3"}, ".")
    audio, rate = decoded(answer.content, "mp3")
    assert (rate, audio.any()) == (RATE, False)
