import json
import shutil

import pytest
import soundfile
import torch

from dstts.api.testing import releasing_zero3
from dstts.config.evaluation import SCORES
from dstts.evaluation.records import Evaluation, evaluated_steps, read_record
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint, saved_steps
from dstts.tools.export import export_run
from tests.support import xtts
from tests.support.results import metrics, values


def scored(run_dir):
    return {line["step"]: line for line in metrics(run_dir) if "eval/runaway" in line}


def test_a_run_with_evaluation_ends_with_the_weights_of_one_without(watched, trained_run):
    assert newest_checkpoint(watched).manifest.files == newest_checkpoint(trained_run).manifest.files
    assert values(watched, "loss") == values(trained_run, "loss")


def test_scores_are_logged_by_speaker_and_language_and_the_codec_phase_has_none(watched):
    lines = scored(watched)
    assert list(lines) == list(evaluated_steps(watched)) == [4, 6, 8]
    assert {f"eval/{name}" for name in (*SCORES, "speaker/solo/wer", "language/en/cer")} <= lines[4].keys()
    assert {key for key in lines[4] if not key.endswith("naturalness")} <= lines[8].keys()
    assert not any(key.startswith("loss/") for key in lines[8])
    takes = read_record(Evaluation, watched / "evaluations/step-8").takes
    assert len({take.prompt.kind for take in takes}) == 6
    (errors,) = (take.errors for take in takes if take.prompt.text == "red gold")
    assert (errors.words, errors.substituted) == (2, 1)
    (recording,) = read_record(Evaluation, watched / "evaluations/recordings").takes
    assert soundfile.info(watched / f"evaluations/recordings/{recording.prompt.key}.mp3").duration >= 0.5


def test_export_takes_the_best_by_the_chosen_score(tmp_path, watched):
    similarity = {step: line["eval/similarity"] for step, line in scored(watched).items()}
    assert len(set(similarity.values())) == 3
    assert export_run(watched, tmp_path / "voice", "best").step == max(similarity, key=similarity.get)


def test_a_run_killed_while_scoring_catches_up_and_one_rank_scores_as_two_did(tmp_path, watched):
    run_dir = shutil.copytree(watched, tmp_path / "run", symlinks=True)
    shutil.rmtree(run_dir / "evaluations/step-8")
    (run_dir / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in metrics(watched)[:-1]))
    manifest = json.loads((path := run_dir / "step-8/checkpoint.json").read_text())
    manifest["position"] |= {"unscored": True, "best": None}
    path.write_text(json.dumps(manifest))

    xtts.train(run_dir / "config.yaml", f"run_dir={run_dir}", "trackers={}", "report=false", ranks=1)

    assert scored(run_dir)[8] == pytest.approx(scored(watched)[8])
    position = newest_checkpoint(run_dir).manifest.position
    assert (position.unscored, position.best.step) == (False, 8)


def test_whatever_fails_beside_the_training_is_shown_and_costs_nothing(tmp_path, dataset, trained_run):
    soundfile.write(tmp_path / "short.wav", torch.rand(800).numpy(), 16000)
    for name in (".lock", "tensorboard", "report.html/taken", "wandb-id.txt/taken"):
        (tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "run" / name).touch()
    path = xtts.write_config(
        tmp_path,
        dataset,
        deepspeed=releasing_zero3(tmp_path),
        phases=[{"name": name, "steps": 2} for name in xtts.PHASES[:2]],
        evaluate={"speak": True, "voices": [str(tmp_path / "short.wav")]},
        trackers={"wandb": {"offline": True}, "tensorboard": True},
        report=True,
    )
    output = xtts.train(path, ranks=2).output
    assert "the evaluation at step 4 failed, and training goes on: " in output
    assert "short.wav lasts 0.05 s" in output
    assert "the report was not written" in output
    assert output.count("goes on without wandb") == output.count("goes on without tensorboard") == 1
    undisturbed = Checkpoint.open(trained_run / "step-4").manifest.files
    del undisturbed["assets/slm.json"]  # for its later phases
    assert newest_checkpoint(tmp_path / "run").manifest.files == undisturbed


def test_a_phase_without_progress_ends_early_and_the_base_is_scored_beside_it(tmp_path, dataset, exported):
    path = xtts.write_config(
        tmp_path,
        dataset,
        model={"preset": None, "base": str(exported)},
        phases=[{"name": "pretrain", "steps": 50, "lr": 0}] * 2,
        evaluate={"speak": True, "patience": 1, "naturalness": False},
        save={"every": 1, "keep": 1, "best": "similarity"},
    )
    run_dir = tmp_path / "run"
    output = xtts.train(path).output
    assert "the pretrain phase ends at step 2, since similarity has not improved" in output
    assert "evaluating the base" in output and "evaluating step 1" in output
    assert "evaluating step 2" not in output and "step 2: runaways" in output, "its weights are those of step 1"
    assert saved_steps(run_dir) == [1, 3]
    assert (run_dir / "step-3/gpt/zero_to_fp32.py").is_file()
    base, first = (read_record(Evaluation, run_dir / "evaluations" / name) for name in ("base", "step-1"))
    # The two copies of the weights lie at other addresses, which on some CPUs changes the last bit.
    assert base.flat() == pytest.approx(first.flat(), rel=1e-6)
    for ours, theirs in zip(base.takes, first.takes, strict=True):
        assert dict(ours) == dict(theirs) | {"similarity": pytest.approx(theirs.similarity, rel=1e-6)}

    recordings_written = (run_dir / "evaluations/recordings/scores.json").stat().st_mtime_ns
    assert "finished at step 3. Raise evaluate.patience" in xtts.train(path).output
    output = xtts.train(path, "evaluate.patience=2").output
    assert "evaluating" not in output and "base: runaways" in output
    assert (run_dir / "evaluations/recordings/scores.json").stat().st_mtime_ns == recordings_written
    assert newest_checkpoint(run_dir).manifest.position.phase_steps == [("pretrain", 2), ("pretrain", 2)]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("evaluate.recogniser={folder}/gone", "evaluate.recogniser: cannot load"),
        ("evaluate.sentences=[{{text: red, speaker: anne}}]", "Did you mean 'ann'?"),
        ("evaluate.voices={folder}/gone.wav", "evaluate.voices.0: "),
        ("save.best=unseen_similarity", "Add evaluate.voices"),
    ],
)
def test_a_mistake_in_the_evaluation_shows_before_step_1(tmp_path, dataset, override, message):
    path = xtts.write_config(tmp_path, dataset, evaluate={"speak": True})
    (error,) = xtts.train(path, override.format(folder=tmp_path), check=False).errors()
    assert message in error
    assert not saved_steps(tmp_path / "run")
