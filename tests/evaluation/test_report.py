import base64
import html
import json
import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from dstts.config.schema import Config
from dstts.errors import UserError
from dstts.evaluation.comparison import write_comparison
from dstts.evaluation.curves import CURVE, RUN_COLOURS, Series, Span, chart
from dstts.evaluation.redaction import redact_change, redact_config
from dstts.evaluation.report import write_report
from dstts.storage.run_folder import write_config
from tests.support import xtts
from tests.support.commands import command

NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PLAY_ALL = """() => Promise.all([...document.querySelectorAll('audio')].map(async (player) => {
    const bytes = Uint8Array.from(atob(player.src.split(',')[1]), (letter) => letter.charCodeAt(0));
    return (await new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer)).duration;
}))"""


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=NO_NETWORK)
        yield browser.new_page()
        browser.close()


def test_the_page_stands_alone_plays_and_shows_markup_as_text(tmp_path, watched, page):
    alone = shutil.copy(watched / "report.html", tmp_path)
    requests = []
    complaints = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(f"file://{alone}")

    assert [url for url in requests if not url.startswith("data:")] == [f"file://{alone}"]
    assert page.locator("#takes thead th").all_inner_texts()[1] == "recordings"
    assert [title[:6] for title in page.locator("#takes thead th").all_inner_texts()[2:]] == [
        "step 4",
        "step 6",
        "step 8",
    ]
    assert page.locator("#takes tbody tr", has_text="held-out").locator("audio").count() == 4
    assert page.locator("#ranking audio").count() == 9
    assert all(name in page.inner_text("#phases") for name in xtts.PHASES)
    assert {"word errors", "codes", "peak memory of a rank, GB"} <= set(page.locator("figcaption").all_inner_texts())
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert min(page.evaluate(PLAY_ALL)) > 0.2
    page.wait_for_function("() => document.querySelector('audio').duration > 0")

    assert xtts.MARKUP in page.inner_text("#takes")
    assert "<i>stranger.wav" in page.text_content("#by-group")
    assert page.locator("script, i, b").count() == 0
    assert not complaints


def test_two_runs_stand_side_by_side(tmp_path, watched, page):
    other = shutil.copytree(watched, tmp_path / "<b>other" / "run", symlinks=True)
    keys = ["trackers={}", "report=false", "phases.slm_adversarial.steps=3", "phases.slm_adversarial.lr=0.007"]
    xtts.train(other / "config.yaml", f"run_dir={other}", "deepspeed=zero2", *keys)
    requests = []
    complaints = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    assert command("dstts", "report", watched, other, cwd=tmp_path).strip() == "comparison.html"
    page.goto(url := f"file://{tmp_path}/comparison.html")

    def table(name):
        return [row.locator("th, td").all_inner_texts() for row in page.locator(f"#{name} tbody tr").all()]

    assert [row[:2] for row in table("summary")] == [[f"{watched.parent.name}/run", "8"], ["<b>other/run", "9"]]
    differing = {key: values for key, *values in table("differing")}
    assert differing["phases.3.steps"] == ["2", "3"] and differing["phases.3.lr.gpt"][1] == "0.007"
    assert differing["trackers.wandb.project"] == ["voices", "\N{EN DASH}"]
    assert not {"seed", "run_dir", "phases.2.steps"} & differing.keys()
    assert "After step 8: phases.3.steps was 2 and is now 3." in page.locator(".changes li").all_inner_texts()
    for section, title in {"scores": "similarity", "losses": "codes", "rates": "gpt", "norms": "gpt"}.items():
        image = page.locator(f"#{section} + p + .charts img[alt='{title} by step']").get_attribute("src")
        drawing = base64.b64decode(image.partition(",")[2]).decode()
        assert all(f"stroke: {colour}" in drawing for colour in RUN_COLOURS[:2]), section
    assert page.locator("#takes tbody tr", has_text="held-out").locator("audio").count() == 3
    assert min(page.evaluate(PLAY_ALL)) > 0.2
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert xtts.MARKUP in page.inner_text("#takes")
    assert page.locator("script, i, b, #caution").count() == 0
    assert [each for each in requests if not each.startswith("data:")] == [url] and not complaints


def test_a_comparison_takes_a_run_that_never_spoke_and_keeps_a_strangers_file(tmp_path, watched, trained_run):
    for _ in range(2):
        assert "not yet" in write_comparison([watched, trained_run], tmp_path / "both.html").read_text()
    (tmp_path / "mine.html").write_text("mine")
    with pytest.raises(UserError, match="dstts did not make"):
        write_comparison([watched, trained_run], tmp_path / "mine.html")
    with pytest.raises(UserError, match="each run once"):
        write_comparison([watched, watched], tmp_path / "both.html")


def test_the_command_reports_a_run_that_never_spoke_and_is_still_writing(tmp_path, trained_run):
    lines = (trained_run / "metrics.jsonl").read_text()
    (tmp_path / "metrics.jsonl").write_text(lines + json.dumps({"step": 9, "loss/codes": None}) + '\n{"step": 10, "lo')
    assert command("dstts", "report", tmp_path).strip() == str(tmp_path / "report.html")
    assert "No checkpoint has been evaluated yet" in (text := (tmp_path / "report.html").read_text())
    assert 'alt="slm_adversarial by step"' in text

    (tmp_path / "metrics.jsonl").write_text("")
    assert "no step has been taken" in write_report(tmp_path).read_text()
    with pytest.raises(UserError, match="is not a run's folder"):
        write_report(trained_run / "step-8")


def test_a_curve_does_not_cross_a_phase_that_lacks_it():
    phases = [Span("a", 1, 2), Span("b", 3, 4), Span("c", 5, 6)]
    svg = chart(phases, Series([1, 2, 5, 6], [4.0, 3.0, 2.0, 1.0])).decode()
    outline = re.search(rf'<path d="([^"]*)"[^>]*fill: none; stroke: {CURVE}', svg)[1]
    assert re.findall("[ML]", outline) == ["M", "L", "M", "L"]


def test_a_strangers_evaluation_cannot_pull_other_files_into_the_page(tmp_path, watched):
    shutil.copytree(watched / "evaluations", tmp_path / "evaluations")
    shutil.copy(watched / "metrics.jsonl", tmp_path)
    index = tmp_path / "evaluations/step-8/scores.json"
    index.write_text(index.read_text().replace('"key": "', '"key": "../step-6/'))
    with pytest.raises(UserError, match=r"scores\.json is damaged"):
        write_report(tmp_path)


def test_the_pages_hold_no_paths_and_say_that_they_hold_recordings(tmp_path, tmp_path_factory, watched, trained_run):
    run = shutil.copytree(watched, tmp_path / "run", symlinks=True)
    private = "/srv/Acme Corp"
    manifest = json.loads((run / "step-8/checkpoint.json").read_text())
    manifest["changes"].append([6, f"data.train was {private}/old and is now {private}/new"])
    (run / "step-8/checkpoint.json").write_text(json.dumps(manifest))
    ranking = run / "evaluations/suspects/scores.json"
    ranking.write_text(ranking.read_text().replace('"audio": "', f'"audio": "{private}/'))
    with (run / "config.yaml").open("a") as config:
        config.write(f"# After step 6: data.train was {private}/old.\n")

    pages = [write_report(run), write_comparison([run, trained_run], tmp_path / "both.html")]
    report, comparison = (html.unescape(re.sub('"data:[^"]*"', "", page.read_text())) for page in pages)
    for text in (report, comparison):
        assert tmp_path_factory.getbasetemp().name not in text
        assert watched.parent.name not in text  # The unseen voice is named after this folder.
        assert "Acme" not in text
        assert "data.train was …/old and is now …/new." in text
        assert "<i>stranger.wav" in text
        assert "This page holds recordings" in text
    assert "The recogniser is …/whisper" in report
    assert "\nrun_dir: …/run\nseed: 0\n" in report
    assert "holds recordings" not in write_report(trained_run, out=tmp_path / "silent.html").read_text()


def test_runs_in_like_folders_are_numbered_and_paths_that_end_alike_still_differ(tmp_path):
    runs = [tmp_path / owner / "checkpoints/run" for owner in ("alice", "robert")]
    for run in runs:
        run.mkdir(parents=True)
        (run / "metrics.jsonl").touch()
        write_config(Config.model_validate({"run_dir": run, "data": {"train": run.parent / "speech"}}), [])
    text = write_comparison(runs, tmp_path / "both.html").read_text()
    assert "<h1>run (1) · run (2)</h1>" in text
    assert "<th>data.train</th>" in text
    assert "alice" not in text


def test_only_paths_are_shortened_in_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clients").mkdir()
    paths = ["/home/ann/my codec/", "~/codec", "../up/codec", "a/b/codec", "clients/codec", r"C:\Users\ann\codec"]
    assert [redact_config({"codec": path})["codec"] for path in paths] == ["…/my codec", *["…/codec"] * 5]
    kept = {"base": "hexgrad/Kokoro-82M", "sentences": [{"text": "On 1/2/2020."}], "layout": {"row": "{speech}</s>"}}
    assert redact_config(kept) == kept


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("model.base was /home/ann/base and is now some/model", "model.base was …/base and is now some/model"),
        ("data.train was /home/ann/a and is now [{'path': '/home/ann/a'}, '/home/an", "data.train changed"),
        ("2 training clip(s) are new: /home/ann/1.wav, /home/ann/2.wav", "2 training clip(s) are new"),
        ("phases.3.steps was 2 and is now 3", "phases.3.steps was 2 and is now 3"),
    ],
)
def test_a_change_between_launches_is_shown_without_its_paths(change, shown):
    assert redact_change(change) == shown
