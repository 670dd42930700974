"""Test which requests dstts sends to the Hub, by counting them on a fake Hub on loopback."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import torch
import transformers
from huggingface_hub import constants

import dstts
from dstts.api.bases import Bases, ModelSettings, Published
from dstts.api.lm import open_codec
from dstts.api.registry import family_of
from dstts.errors import UserError
from dstts.nn import pretrained, slm
from dstts.nn.whisper import Whisper
from dstts.storage import hub as dstts_hub
from dstts.storage.export import Model
from dstts.storage.origin import Origin, origin_of

NAME = "some/voice"
BASES = Bases(
    "toy",
    ModelSettings,
    published=Published(lambda path: Model({"model": {}, "said": (path / "a.pth").read_text()}, {}), ["*.pth"]),
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = urlsplit(self.path).path
        server.requests += [path] * (NAME in path)
        if server.silent:
            server.closing.wait()
            return
        commit = hashlib.sha1(repr(server.files).encode()).hexdigest()
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in server.files.items()}
        headers = {"X-Repo-Commit": commit}
        name = path.partition("/resolve/")[2].partition("/")[2]
        if NAME not in path or not server.files:
            self.answer(404, {"X-Error-Code": "RepoNotFound"})
        elif server.refusal and (not path.startswith("/api/") or server.hides_metadata):
            self.answer(*server.refusal)
        elif path.endswith(f"/tree/{commit}"):
            tree = [{"type": "file", "path": n, "size": len(server.files[n]), "oid": tag} for n, tag in tags.items()]
            self.answer(200, {}, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            model = {"id": NAME, "sha": commit, "siblings": [{"rfilename": name} for name in tags]}
            model["cardData"] = {"license": "cc-by-nc-4.0"}
            model["gated"] = "auto" if server.refusal else False
            self.answer(200, {}, json.dumps(model).encode())
        elif name in tags:
            self.answer(200, headers | {"ETag": tags[name]}, server.files[name])
        else:
            self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_POST = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests = []
    server.silent = False
    server.closing = threading.Event()
    server.refusal = None
    server.hides_metadata = False
    server.files = {"config.json": b"{}", "a.pth": b"first", "unwanted.wav": b"RIFF"}
    address = f"http://127.0.0.1:{server.server_port}"
    settings = {"ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False, "HF_HUB_ETAG_TIMEOUT": 60}
    settings["HUGGINGFACE_CO_URL_TEMPLATE"] = address + "/{repo_id}/resolve/{revision}/{filename}"
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(transformers.utils.hub, "_hf_api", None, raising=False)  # It remembers the address.
    monkeypatch.setattr(constants, "AGENT_HARNESSES_PATH", str(tmp_path / "agents"), raising=False)
    as_new_process(server)  # Another test may have asked for the same name.
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.closing.set()
        server.shutdown()
    as_new_process(server)


def as_new_process(hub):
    for memory in (dstts_hub._answers, dstts_hub._folders, pretrained._loaded, hub.requests):
        memory.clear()


def behind_a_firewall(hub):
    as_new_process(hub)
    hub.silent = True
    constants.HF_HUB_ETAG_TIMEOUT = 0.5


def test_a_start_asks_once_and_the_other_ranks_never(hub, tmp_path):
    assert BASES.open(NAME).config["said"] == "first"
    assert not list(tmp_path.rglob("*.wav"))

    as_new_process(hub)
    for _ in range(3):
        assert BASES.settings({"base": NAME}).base == NAME
    assert len(hub.requests) == 1

    as_new_process(hub)
    assert BASES.read(NAME).config["said"] == "first"
    assert hub.requests == []


def test_a_new_version_is_taken_at_the_next_start_and_not_during_a_run(hub):
    BASES.read(NAME)
    hub.files["a.pth"] = b"second"
    assert BASES.open(NAME).config["said"] == "first"
    for use in (BASES.open, BASES.read):
        as_new_process(hub)
        assert use(NAME).config["said"] == "second"


def test_without_an_answer_the_cache_serves_after_one_wait(hub):
    BASES.open(NAME)
    behind_a_firewall(hub)
    with pytest.warns(UserWarning, match="no answer within 0.5 s.*the cached copy is used"):
        assert [BASES.open(NAME).config["said"] for _ in range(2)] == ["first"] * 2
    assert len(hub.requests) <= 1


def test_a_failure_names_its_cause_and_is_not_remembered(hub):
    behind_a_firewall(hub)
    with pytest.raises(UserError, match=r"neither a path here nor a model that the Hub serves \(no answer within"):
        BASES.open(NAME)
    with pytest.raises(UserError, match=f"model.slm.name: cannot load '{NAME}': no answer within"):
        slm.backbone_config(NAME)
    hub.silent = False
    constants.HF_HUB_ETAG_TIMEOUT = 60
    with pytest.raises(UserError, match="404"):
        BASES.open("some/other")
    assert BASES.open(NAME).config["said"] == "first"


@pytest.mark.filterwarnings("ignore:the model did not stop")
def test_an_uploaded_export_speaks_by_its_id_and_hands_on_its_licence(hub, exported):
    hub.files = {path.name: path.read_bytes() for path in exported.iterdir()}
    assert dstts.load(NAME).speak("red").audio.tolist() == dstts.load(exported).speak("red").audio.tolist()
    assert origin_of(NAME) == Origin(name=NAME, on_hub=True, licence={"license": "cc-by-nc-4.0"})


def test_a_wavlm_without_safetensors_is_downloaded_once_and_then_needs_no_hub(hub, monkeypatch):
    conversions = []
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda name, **_: conversions.append(name))
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    published = slm.SlmDiscriminator(slm.backbone_config(slm.RANDOM), 1).backbone
    torch.save(published.state_dict(), weights := io.BytesIO())
    hub.files = {"config.json": published.config.to_json_string().encode(), "pytorch_model.bin": weights.getvalue()}

    def load():
        ours = slm.SlmDiscriminator(slm.backbone_config(NAME), 1)
        ours.load_state_dict(slm.slm_weights(NAME, ours))
        torch.testing.assert_close(ours.backbone.state_dict(), published.state_dict())

    torch.backends.cuda.enable_cudnn_sdp(True)
    load()
    assert not conversions
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    hub.requests.clear()
    load()
    assert hub.requests == []

    behind_a_firewall(hub)
    with pytest.warns(UserWarning, match="the cached copy is used"):
        load()
    assert len(hub.requests) <= 1


GATE = {"X-Error-Code": "GatedRepo"}


@pytest.mark.parametrize(
    ("refusal", "hides_metadata"), [((401, GATE), False), ((403, GATE), False), ((403, {}), False), ((401, GATE), True)]
)
@pytest.mark.parametrize(
    "download",
    [
        BASES.open,
        family_of,
        lambda name: open_codec(name, None),
        lambda name: Whisper(name, "--whisper", torch.device("cpu")),
        slm.backbone_config,
        lambda name: dstts_hub.newest(f"datasets/{name}", ("*.wav",)),
    ],
    ids=["base", "family", "codec", "whisper", "slm", "dataset"],
)
def test_a_gated_repository_says_to_accept_its_licence_and_log_in(hub, download, refusal, hides_metadata):
    hub.refusal = refusal
    hub.hides_metadata = hides_metadata
    advice = f"'{NAME}' is gated. Accept its licence at https://huggingface.co/(datasets/)?{NAME}, and log in"
    with pytest.raises(UserError, match=advice):
        download(NAME)


def test_a_dataset_is_downloaded_from_its_own_kind_of_repository_and_then_needs_no_hub(hub):
    assert (dstts_hub.newest(f"datasets/{NAME}", ("*.wav",)) / "unwanted.wav").read_bytes() == b"RIFF"
    assert [path for path in hub.requests if "/datasets/" not in path] == []
    as_new_process(hub)
    assert (dstts_hub.downloaded(f"datasets/{NAME}", ("*.wav",)) / "unwanted.wav").exists()
    assert hub.requests == []
    with pytest.raises(UserError, match="'some/other' is neither a path here nor a dataset that the Hub serves"):
        dstts_hub.newest("datasets/some/other", ("*",))


def test_only_a_real_download_shows_progress_even_after_transformers_was_quietened(hub, capfd, monkeypatch):
    monkeypatch.setenv("TQDM_POSITION", "-1")  # The client then draws its bars without a terminal.
    pretrained.quieten_transformers()
    BASES.open(NAME)
    assert "Fetching" in capfd.readouterr().err
    as_new_process(hub)
    BASES.open(NAME)
    assert capfd.readouterr().err == ""

    (dstts_hub.newest(NAME, ("*.pth",)) / "a.pth").unlink()  # as after an interrupted download
    as_new_process(hub)
    assert BASES.open(NAME).config["said"] == "first"
