"""Test how `dstts serve` warms up, schedules requests, and handles disconnects, failures and signals."""

import json
import logging
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

import dstts
from dstts.cli import app
from dstts.tools.serve import answers, listening
from tests.support import kokoro
from tests.support.commands import started
from tests.support.ranks import free_port, wait_until
from tests.support.serving import (
    TEXT,
    VOICES,
    Gate,
    as_pcm,
    client_of,
    http,
    post,
    running,
    say,
    serving,
    unfinished_request,
)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return kokoro.write_base(tmp_path_factory.mktemp("base"), VOICES)


@pytest.fixture
def model(base):
    return dstts.load(base)


@pytest.fixture
def logged(monkeypatch):
    """Collect what uvicorn logs, which includes every traceback."""
    records = []
    monkeypatch.setattr(logging.getLogger("uvicorn.error"), "callHandlers", records.append)
    return records


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def streamed(url, text=TEXT, **fields):
    return http().stream("POST", f"{url}/audio/speech", json={"input": text, "response_format": "pcm", **fields})


def test_the_model_has_spoken_and_read_each_language_before_the_port_accepts(model, monkeypatch):
    port = free_port()
    seen = []
    phonemize = dstts.families.kokoro.text.phonemize

    def watched(text, language):
        seen.append((language, accepts(port)))
        return phonemize(text, language)

    gate = Gate(model, allowed=9)
    monkeypatch.setattr("dstts.families.kokoro.text.phonemize", watched)
    monkeypatch.setattr("dstts.synthesis.load", lambda *_, **__: model)
    monkeypatch.setattr(listening.Server, "run", lambda *_: seen.append(("serving", accepts(port))))
    app(["serve", "toy", "--port", str(port)], standalone_mode=False)
    assert list(dict.fromkeys(seen)) == [("en", False), ("en-gb", False), ("serving", True)]
    assert gate.entered == 1


def test_a_taken_port_fails_before_the_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(dstts.UserError, match="cannot listen"):
        app(["serve", "no-such-model", "--port", str(other.getsockname()[1])], standalone_mode=False)


@pytest.mark.parametrize("format", ["pcm", "wav", "mp3"])
def test_the_first_sentence_arrives_before_the_second_is_made_and_leaving_frees_the_place(model, format, logged):
    gate = Gate(model, allowed=1)
    with running(model, queue=1) as (url, server):
        create = client_of(url).audio.speech.with_streaming_response.create
        with create(model="any", voice="af_heart", input=TEXT * 4, response_format=format) as response:
            chunks = response.iter_bytes(1000)
            assert len(next(chunks)) == 1000
            wait_until(lambda: gate.entered == 2)
            assert http().get(url.replace("/v1", "/health")).status_code == 200
            with pytest.raises(openai.RateLimitError, match="queue is full"):
                say(url)
        wait_until(lambda: not server.server_state.tasks)
        gate.open()
        assert say(url, "Red.")
    assert (gate.entered, logged) == (3, [])


def test_clients_that_leave_in_mid_body_or_while_they_wait_cost_no_work(model, logged):
    gate = Gate(model, allowed=0)
    body = json.dumps({"input": TEXT, "response_format": "flac"}).encode()
    with running(model) as (url, server):
        with unfinished_request(url), unfinished_request(url, body, len(body)):
            wait_until(lambda: gate.entered == 1)
            with unfinished_request(url, body, len(body)):
                wait_until(lambda: len(server.server_state.tasks) == 3)
        wait_until(lambda: not server.server_state.tasks)
        gate.open()
        assert say(url, "Red.")
    assert (gate.entered, logged) == (2, [])


def test_a_client_that_stops_reading_loses_its_place(model, logged, monkeypatch):
    monkeypatch.setattr(answers, "STALLED_SECONDS", 0.05)
    body = json.dumps({"input": "Red. " + "[pause:20s]" * 30, "response_format": "pcm", "sample_rate": 48000}).encode()
    with (
        serving(model, queue=1, longest_text=1000) as url,
        pytest.warns(UserWarning, match="read nothing") as warned,
        unfinished_request(url, body, len(body)),
    ):
        wait_until(lambda: len(warned))
        monkeypatch.setattr(answers, "STALLED_SECONDS", 60)
        assert say(url, "Red.")
    assert logged == []


def test_a_one_sentence_answer_needs_one_turn_beside_a_long_one(model):
    gate = Gate(model, allowed=0)
    with running(model) as (url, server), ThreadPoolExecutor(2) as clients:
        short = clients.submit(post, url, "Red.", response_format="mp3")
        wait_until(lambda: gate.entered == 1)
        long = clients.submit(post, url, TEXT)
        wait_until(lambda: server._turns._thread._work_queue.qsize() == 1)
        gate._turns.release()
        assert short.result(timeout=30).status_code == 200
        gate.open()
        assert long.result().status_code == 200


def test_a_long_number_is_spoken_in_short_turns(model, monkeypatch):
    lengths = []
    speak = model._speaker._network.speak

    def counted(tokens, *arguments, **options):
        lengths.append(tokens.shape[1])
        return speak(tokens[:, :10], *arguments, **options)

    gate = Gate(model, allowed=1)
    gate._speak = counted
    with serving(model, longest_text=4096) as url:
        with streamed(url, "7" * 1000, speed=0.25) as answer:
            assert next(answer.iter_bytes())  # The gate holds all but the first piece.
        gate.open()
    assert lengths[0] <= 200  # The network takes 512.


def test_stopping_ends_each_open_request_with_an_error(model, logged):
    gate = Gate(model, allowed=1)
    with running(model) as (url, server), pytest.warns(UserWarning, match="broken off: the server is shutting down"):
        with streamed(url, "Red. Blue. Grey.") as plain, unfinished_request(url) as unsent:
            wait_until(lambda: len(server.server_state.tasks) == 2)
            server.should_exit = True
            refusal = unsent.makefile().read()
            with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
                plain.read()
        gate.open()
    assert refusal.startswith("HTTP/1.1 503") and "the server is shutting down" in refusal
    assert logged == []


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_failure_of_the_model_is_an_error_in_openais_form_and_tells_no_details(model, allowed, logged):
    gate = Gate(model, allowed=9)
    speak = gate._speak

    def failing(*arguments, **options):
        if gate.entered > allowed:
            raise RuntimeError("out of memory in /private/path")
        return speak(*arguments, **options)

    gate._speak = failing
    with serving(model) as url, streamed(url, stream_format="sse") as answer:
        if allowed:
            lines = []
            with pytest.raises(httpx.RemoteProtocolError):
                lines.extend(filter(None, answer.iter_lines()))
            error = json.loads(lines[-1].removeprefix("data: "))["error"]
        else:
            error = json.loads(answer.read())["error"]
    assert answer.status_code == (200 if allowed else 500)
    assert (error["type"], error["message"]) == ("server_error", "the server failed. Its log has the cause.")
    assert "/private/path" in str(logged[0].exc_info[1])


def test_the_command_uses_its_options_and_ctrl_c_ends_it_in_mid_request(base, model, tmp_path):
    log = tmp_path / "log"
    lexicon = tmp_path / "names.tsv"
    lexicon.write_text("Niamh\tneev\n")
    options = ["--port", 0, "--max-characters", 200, "--voice", "alloy=am_low", "--lexicon", lexicon]
    with started("dstts", "serve", base, *options, "--allow-origin", "*", log=log) as process:
        wait_until(lambda: "/v1" in log.read_text() or process.poll() is not None)
        url = re.search(r"http://127\.0\.0\.1:\d+/v1", log.read_text())[0]
        with unfinished_request(url) as unsent:
            assert post(url, "Hi Niamh.", voice="alloy").content == as_pcm(model.speak("Hi neev.", voice="am_low"))
            assert post(url, "a" * 201).status_code == 400
            listed = http().get(f"{url}/models", headers={"Origin": "http://localhost:3000"})
            assert (listed.json()["data"][0]["id"], listed.headers["access-control-allow-origin"]) == (base.name, "*")
            process.send_signal(signal.SIGINT)
            assert unsent.makefile().read().startswith("HTTP/1.1 503")
        assert process.wait(60) == -signal.SIGINT
    assert log.read_text().splitlines()[1:] == []
