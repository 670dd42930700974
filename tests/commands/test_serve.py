"""Test the formats, voices, request fields and access control of `dstts serve`."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import openai
import pytest
import soundfile
import soxr

import dstts
from dstts.cli import app
from dstts.tools.serve import encoding
from tests.support import kokoro
from tests.support.serving import RATE, TEXT, VOICES, as_pcm, client_of, decoded, http, post, say, serving

PAGE = "http://localhost:3000"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dstts.load(kokoro.write_base(tmp_path_factory.mktemp("base"), VOICES))


@pytest.fixture(scope="module")
def url(model):
    with serving(model, added={"onyx": ["am_low"], "duet": ["af_heart+am_low"]}) as url:
        yield url


@pytest.mark.parametrize("text", ["Red.", TEXT])
def test_wav_flac_and_pcm_hold_the_models_own_samples(url, model, text):
    expected = as_pcm(model.speak(text, voice="am_low", speed=0.8, seed=3))
    options = {"voice": "onyx", "speed": 0.8, "extra_body": {"seed": 3}}
    assert say(url, text, response_format="pcm", **options) == expected
    for format in ("wav", "flac"):
        audio, rate = soundfile.read(io.BytesIO(say(url, text, response_format=format, **options)), dtype="int16")
        assert (audio.tobytes(), rate) == (expected, RATE)


@pytest.mark.parametrize("text", ["Red.", TEXT])
@pytest.mark.parametrize("format", [None, "opus", "aac"])
def test_the_lossy_formats_are_whole_and_mp3_is_the_default(url, model, text, format):
    content = say(url, text, **({"response_format": format} if format else {}))
    with av.open(io.BytesIO(content)) as container:
        assert container.streams.audio[0].codec.canonical_name == (format or "mp3")
        seconds = [sum(frame.samples / frame.rate for frame in container.decode(audio=0))]
    seconds += [] if format == "aac" else [soundfile.info(io.BytesIO(content)).duration]
    assert seconds == pytest.approx([len(model.speak(text).audio) / RATE] * len(seconds), abs=0.1)


@pytest.mark.parametrize(("text", "fields"), [("Red.", {}), ("Red. Blue.", {"stream": False})])
def test_a_wav_that_is_not_streamed_states_its_length(url, text, fields):
    content = post(url, text, response_format="wav", **fields).content
    assert int.from_bytes(content[4:8], "little") == len(content) - 8


def test_a_long_flac_waits_on_disk_and_arrives_whole(url, model, monkeypatch):
    files = []
    create = encoding.tempfile.TemporaryFile
    monkeypatch.setattr(encoding, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **options: files.append(create(**options)) or files[-1])
    audio, _ = soundfile.read(io.BytesIO(say(url, response_format="flac")), dtype="int16")
    assert audio.tobytes() == as_pcm(model.speak(TEXT))
    assert len(files) == 1


def test_pcm_has_24_khz_whatever_the_model_has(exported):
    model = dstts.load(exported)
    with serving(model) as url, pytest.warns(UserWarning, match="did not stop"):
        seconds = len(say(url, "e", "ann", response_format="pcm")) / 2 / RATE
        assert model.sample_rate != RATE
        assert seconds == pytest.approx(len(model.speak("e", voice="ann").audio) / model.sample_rate, abs=0.002)
        assert post(url, "😊...").content == bytes(RATE // 2)


def test_a_lexicon_that_the_model_cannot_use_fails_at_the_start(exported, tmp_path):
    lexicon = tmp_path / "names.tsv"
    lexicon.write_text("Sean\tShawn\nNiamh\t/nˈiv/\n", encoding="utf-8")
    with pytest.raises(dstts.UserError, match="'Niamh' is given as the phonemes"):
        app(["serve", str(exported), "--port", "0", "--lexicon", str(lexicon)], standalone_mode=False)


@pytest.mark.parametrize(
    ("format", "asked", "rate"),
    [
        ("pcm", 8000, 8000),
        ("wav", 44100, 44100),
        ("flac", 16000, 16000),
        ("mulaw", None, 8000),
        ("ulaw", 16000, 16000),
        ("alaw", None, 8000),
    ],
)
def test_the_audio_is_resampled_to_the_chosen_rate_and_telephony_has_8_khz(url, model, format, asked, rate):
    audio, found = decoded(post(url, "Red. Blue.", response_format=format, sample_rate=asked).content, format, rate)
    expected = soxr.resample(model.speak("Red. Blue.").audio, RATE, rate)
    assert found == rate
    assert len(audio) == pytest.approx(len(expected), abs=1)
    shared = min(len(audio), len(expected))
    assert np.corrcoef(audio[:shared], expected[:shared])[0, 1] > 0.95


@pytest.mark.parametrize(("format", "rate"), [("mp3", 8000), ("mp3", 44100), ("aac", 8000)])
def test_the_lossy_formats_take_a_rate_too(url, model, format, rate):
    audio, found = decoded(post(url, "Red.", response_format=format, sample_rate=rate).content, format)
    assert found == rate
    assert len(audio) / rate == pytest.approx(len(model.speak("Red.").audio) / RATE, abs=2048 / rate)


@pytest.mark.parametrize("format", encoding.FORMATS)
def test_a_text_without_words_is_a_short_silence_in_every_format(url, format):
    for text in ("...", "😊", " \n", "", "**", "—", "❤️", "[pause:0s]", "###", "```python", "...\n###"):
        answer = post(url, text, response_format=format, sample_rate=RATE)
        assert answer.status_code == 200
        audio, rate = decoded(answer.content, format)
        assert 0.2 < len(audio) / rate < 0.35
        assert abs(audio).max() < 0.001


def test_a_text_of_only_pause_tags_is_that_much_silence(url):
    assert post(url, '[pause:1.5s] <break time="11s"/>').content == bytes(25 * RATE)


def test_words_that_the_model_cannot_read_are_an_error_and_no_silence(url, monkeypatch):
    monkeypatch.setattr("dstts.families.kokoro.text.has_sound", lambda *_: False)
    answer = post(url, "Red.")
    assert answer.status_code == 400
    assert "nothing that the model can pronounce" in answer.json()["error"]["message"]


def test_openais_names_mean_the_default_voice_unless_a_voice_has_that_name(url, model):
    default = as_pcm(model.speak("Red.", voice="af_heart"))
    names = "alloy ash ballad coral echo fable nova sage shimmer verse marin cedar Alloy"
    for name in names.split():
        assert post(url, "Red.", voice=name).content == default
    assert post(url, "Red.", voice={"id": "onyx"}).content == as_pcm(model.speak("Red.", voice="am_low")) != default


@pytest.mark.parametrize(("name", "blend"), [("duet", "af_heart+am_low"), ("af_heart(3)+am_low(1)",) * 2])
def test_a_request_or_an_added_voice_can_be_a_blend(url, model, name, blend):
    content = post(url, "Red.", voice=name).content
    assert content == as_pcm(model.speak("Red.", voice=blend))
    assert content != as_pcm(model.speak("Red.", voice="af_heart"))


@pytest.mark.parametrize(
    ("fields", "language"),
    [({}, "en-gb"), ({"language": "en"}, "en"), ({"lang_code": "a"}, "en"), ({"lang_code": "es"}, "es")],
)
def test_a_voice_speaks_its_own_language_unless_the_request_names_one(url, model, fields, language):
    takes = {each: model.speak("Better water.", voice="bm_george", language=each) for each in ("en", "en-gb", "es")}
    content = post(url, "Better water.", voice="bm_george", **fields).content
    assert [each for each, take in takes.items() if as_pcm(take) == content] == [language]


def test_nulls_are_defaults_and_the_volume_is_used(url, model):
    nulls = dict.fromkeys(["voice", "speed", "seed", "stream_format", "lang_code", "instructions", "ssml"])
    audio, _ = decoded(post(url, "Red.", volume_multiplier=0.5, **nulls).content, "pcm")
    assert audio == pytest.approx(model.speak("Red.").audio / 2, abs=1e-4)


def test_an_unknown_field_is_logged_once(url):
    with pytest.warns(UserWarning, match="sends 'top_k', which this server ignores") as warned:
        statuses = [post(url, "...", top_k=5, return_download_link=False).status_code for _ in range(2)]
    assert (statuses, len(warned)) == ([200, 200], 1)


def test_twenty_clients_each_get_their_own_text_or_a_refusal(url, model):
    texts = [f"{'Red ' * (1 + n % 5)}{n}. " * 3 for n in range(20)]
    start = threading.Barrier(20)

    def ask(text):
        start.wait()
        return post(url, text)

    with ThreadPoolExecutor(20) as pool:
        answers = dict(zip(texts, pool.map(ask, texts), strict=True))
    served = {text: answer.content for text, answer in answers.items() if answer.status_code != 429}
    assert len(served) >= 4
    assert served == {text: as_pcm(model.speak(text)) for text in served}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"voice": "af_hart"}, "Did you mean 'af_heart'"),
        ({"voice": __file__}, "unknown voice"),
        ({"voice": f"af_heart+{__file__}"}, "unknown voice"),
        ({"text": "a" * 201}, "201 characters, and may have 200"),
        ({"text": "1" * 200, "speed": 0.25}, "may last 200 s"),
        ({"text": "[pause:20s]" * 11}, "may last 200 s"),
        ({"text": "Red. Blue. 今日は良い天気です。"}, "cannot read"),
        ({"speed": 5}, "between 0.25 and 4"),
        ({"text": "...", "speed": 0}, "between 0.25 and 4"),
        ({"response_format": "wma"}, "unknown response_format"),
        ({"stream_format": "json"}, "stream_format"),
        ({"extra_body": {"language": "zz"}}, "does not speak 'zz'"),
        ({"extra_body": {"sample_rate": 10**9}}, "sample_rate"),
        ({"extra_body": {"sample_rate": 44100}, "response_format": "opus"}, "Choose from: 8000, 12000"),
        ({"extra_body": {"ssml": True}}, "does not support ssml"),
    ],
)
def test_a_mistake_gets_a_message_and_keeps_no_place(url, options, message):
    for _ in range(5):
        with pytest.raises(openai.BadRequestError, match=message):
            say(url, **options)


def test_it_lists_its_model_and_its_voices_with_their_languages(url):
    assert [each.id for each in client_of(url).models.list()] == ["toy"]
    languages = {"af_heart": "en", "am_low": "en", "bm_george": "en-gb", "onyx": "en", "duet": "en"}
    expected = [{"id": name, "name": name, "language": language} for name, language in languages.items()]
    assert http().get(f"{url}/audio/voices").json()["voices"] == expected


def preflight(url, origin):
    headers = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,x-stainless-os",
    }
    return http().options(f"{url}/audio/speech", headers={"Origin": origin, **headers})


def test_it_refuses_what_a_web_page_could_send(url):
    speech = f"{url}/audio/speech"
    assert http().get(f"{url}/audio/voices", headers={"Host": "example.com"}).status_code == 403
    assert http().post(speech, content='{"input": "Red."}').status_code == 415
    assert http().post(speech, json={"input": "a" * 30_000}).status_code == 413
    assert http().post(speech, content="{", headers={"Content-Type": "application/json"}).status_code == 400
    assert "access-control-allow-origin" not in preflight(url, PAGE).headers


def test_only_an_allowed_origin_passes_the_preflight_and_it_can_read_errors(model):
    with serving(model, key="secret", origins=["HTTP://Localhost:3000/", "https://app.example:443"]) as url:
        for origin in (PAGE, "https://app.example"):
            answer = preflight(url, origin)
            assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (200, origin)
        assert "access-control-allow-origin" not in preflight(url, "http://localhost:3001").headers
        refusal = http().get(f"{url}/models", headers={"Origin": PAGE})
        assert (refusal.status_code, refusal.headers["access-control-allow-origin"]) == (401, PAGE)


def test_a_key_guards_every_route_but_the_health_check(model):
    with serving(model, key="secret") as url:
        assert say(url, "Red.", key="secret")
        with pytest.raises(openai.AuthenticationError):
            say(url, "Red.", key="secre")
        for route in ("models", "audio/models", "audio/voices"):
            assert http().get(f"{url}/{route}").status_code == 401
        assert http().get(url.replace("/v1", "/health")).json() == {"status": "ok"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--host", "0.0.0.0"], "needs a key"),
        (["--host", ""], "needs a key"),
        (["--key", ""], "not empty"),
        (["--allow-origin", "localhost:3000"], "one scheme and host"),
        (["--allow-origin", f"{PAGE}/chat"], "one scheme and host"),
        (["--lexicon", "no-such.tsv"], "no-such.tsv"),
    ],
)
def test_wrong_options_fail_before_anything_is_bound_or_loaded(options, message, monkeypatch):
    monkeypatch.delenv("DSTTS_API_KEY", raising=False)
    with pytest.raises(dstts.UserError, match=message):
        app(["serve", "no-such-model", *options], standalone_mode=False)
