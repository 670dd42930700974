"""Test resuming a run after its datasets have changed, and selecting and pinning its checkpoints."""

import shutil

import pytest
import soundfile
import torch

import dstts
from dstts.api.testing import releasing_zero3
from dstts.cli import app
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint
from tests.support import kokoro, xtts
from tests.support.results import values

pytestmark = pytest.mark.filterwarnings("ignore:the model did not stop")
STEADY = xtts.COMPARABLE | {"phases": [xtts.steady("pretrain", steps=2, freeze=["vocoder"])], "batch": {"clips": 9}}


@pytest.fixture(scope="module")
def begun(tmp_path_factory, dataset):
    folder = tmp_path_factory.mktemp("begun")
    data = shutil.copytree(dataset, folder / "data")
    output = xtts.train(xtts.write_config(folder, data, **STEADY, save={"every": 1}, report=True)).output
    assert "step 2, validation losses: " in output and "the best so far is step " in output
    return folder


@pytest.fixture
def project(tmp_path, begun):
    folder = shutil.copytree(begun, tmp_path / "project")
    xtts.write_config(folder, folder / "data", **STEADY)
    return folder


def go_on(project, *overrides, **options):
    return xtts.train(project / "run.yaml", "phases.0.steps=4", *overrides, **options)


def edit(project, change):
    header, *rows = (project / "data/metadata.csv").read_text().splitlines()
    (project / "data/metadata.csv").write_text("\n".join([header, *change(rows)]))


def test_a_corrected_transcript_gives_the_same_weights_on_one_and_on_three_ranks(tmp_path, project):
    runs = {name: shutil.copytree(project / "run", tmp_path / name) for name in ("uncorrected", "one", "three")}
    go_on(project, f"run_dir={runs['uncorrected']}")
    edit(project, lambda rows: ["wavs/0.wav|gold gold red|ann", *rows[1:]])
    output = go_on(project, f"run_dir={runs['one']}", "report=true").output
    go_on(project, f"run_dir={runs['three']}", f"deepspeed={releasing_zero3(tmp_path)}", ranks=3)

    uncorrected, one, three = (newest_checkpoint(run).weights("gpt") for run in runs.values())
    torch.testing.assert_close(one, three, rtol=0, atol=2e-6)
    assert max((one[name] - uncorrected[name]).abs().max() for name in one) > 2e-4
    change = "1 training clip(s) have another transcript, speaker or language: wavs/0.wav"
    assert f"changed since step 2: {change}" in output
    assert f"After step 2: {change}" in (runs["one"] / "config.yaml").read_text()
    without_paths = change.partition(":")[0]
    assert f"After step 2: {without_paths}." in (runs["one"] / "report.html").read_text()
    assert set(newest_checkpoint(runs["three"]).manifest.components["gpt"].optimizer_steps.values()) == {4}
    assert values(runs["three"], "loss")[:2] == values(project / "run", "loss")


def test_removed_clips_and_an_added_dataset_are_named_and_its_speaker_becomes_a_voice(project, dataset):
    edit(project, lambda rows: [row for row in rows if not row.endswith("solo")])
    (more := project / "cy").mkdir()
    for number in range(3):
        audio, rate = soundfile.read(dataset / f"wavs/{number}.wav")
        soundfile.write(more / f"new-{number}.wav", audio[::-1], rate)
        (more / f"new-{number}.txt").write_text("red")
    output = go_on(project, f"data.train=[{project / 'data'}, {more}]", ranks=2).output
    assert "2 training clip(s) are new: new-" in output and "1 clip(s) are no longer trained on" in output
    assert sorted(dstts.load(project / "run", step=4).voices) == ["ann", "bo", "cy"]


def test_a_larger_held_out_share_is_said_to_flatter_and_a_finished_run_to_take_up_nothing(project):
    assert "have been trained on, which flatters" in go_on(project, "data.held_out=0.5").output
    edit(project, lambda rows: rows[::-1])
    assert "no effect, since their steps are over: the training clips have other names, or another order" in (
        go_on(project, "data.held_out=0.5").output
    )


def test_another_dataset_altogether_is_refused(project):
    for path in (project / "data/wavs").iterdir():
        soundfile.write(path, soundfile.read(path)[0][::-1], 16000)
    edit(project, lambda rows: [row.replace("|", "|red ", 1) for row in rows])
    assert "this is another dataset" in go_on(project, check=False).errors()[0]
    assert dstts.Run(project / "run").steps == [1, 2]


def test_kokoros_nameless_speaker_keeps_their_style_and_a_newcomer_gets_one(tmp_path, dataset):
    for name, numbers in {"first": range(4), "second": range(4, 10)}.items():
        (tmp_path / name).mkdir()
        for number in numbers:
            shutil.copy(dataset / f"wavs/{number}.wav", tmp_path / name)
            (tmp_path / name / f"{number}.txt").write_text("red")
    model = {"base": str(kokoro.write_base(tmp_path / "base", {"af_heart": 3}))}
    path = kokoro.write_config(tmp_path, tmp_path / "first", model=model, phases=[{"name": "voice", "steps": 1}])
    xtts.train(path)
    both = f"data.train=[{tmp_path / 'second'}, {tmp_path / 'first'}]"
    for steps in (2, 3):  # The second time, the stored config has both datasets too.
        xtts.train(path, both, f"phases.0={{name: voice, steps: {steps}, lr: 0}}", "batch.clips=8")

    assert dstts.load(tmp_path / "run", step=3).voices == ["default", "second"]
    before, after = (Checkpoint.open(tmp_path / f"run/step-{step}") for step in (1, 3))
    assert torch.equal(after.weights("styles")["weight"][:1], before.weights("styles")["weight"])
    assert after.optimizer_state("styles", "exp_avg")["weight"].abs().sum(1).min() > 0


def test_a_pinned_checkpoint_stays_and_speaks(project, capfd):
    def run(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)

    folder = project / "run"
    keep_one = ("save={every: 1, keep: 1}",)
    run("pin", folder, "--step", 1)
    go_on(project, *keep_one)
    assert dstts.Run(folder).best_step > 1 and set(dstts.Run(folder).steps) == {1, dstts.Run(folder).best_step, 4}
    run("export", folder, "--step", 1, "--out", project / "voice")
    takes = []
    for model in ([project / "voice"], [folder, "--step", 1], [folder, "--step", 4]):
        run("speak", *model, "--text", "red", "--out", project / "take.wav")
        takes.append(soundfile.read(project / "take.wav")[0][:2000])
    assert abs(takes[0] - takes[1]).max() < 1e-4 < abs(takes[0] - takes[2]).max()
    with pytest.raises(dstts.UserError, match="only a run has steps"):
        dstts.load(project / "voice", step=1)

    run("pin", folder, "--step", 1, "--remove")
    go_on(project, *keep_one, "phases.0.steps=5")
    assert 1 not in dstts.Run(folder).steps
