"""Test `dstts evaluate` and `dstts suspects`."""

import json

import pytest
import torch.nn.functional as F
import transformers
from typer.testing import CliRunner

from dstts.cli import app
from dstts.data.listing import read_dataset
from dstts.errors import UserError
from dstts.evaluation.resemblyzer import Resemblyzer
from dstts.nn import slm
from dstts.tools.evaluate import evaluate_export
from tests.support import kokoro

pytestmark = pytest.mark.filterwarnings("ignore:the model has no token")


def dstts(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_evaluate_scores_an_export_beside_its_base_and_the_recordings(tmp_path, exported, dataset, whisper):
    (tmp_path / "mine.txt").write_text("red red\n\nblue\n")
    options = ["--data", dataset, "--clips", 3, "--recogniser", whisper, "--lines", tmp_path / "mine.txt"]
    result = json.loads(dstts("evaluate", exported, *options, "--base", exported, "--out", tmp_path / "out", "--json"))

    assert list(result) == ["format", "format_version", "model", "base", "recordings"]
    assert result["model"]["by"]["kind"]["yours"]["wer"] == pytest.approx(2 / 3)  # It always hears "Red red."
    assert result["model"]["by"]["speaker"].keys() == {"ann", "bo", "solo"}
    similarity = {take["prompt"]["speaker"]: take["similarity"] for take in result["recordings"]["takes"]}
    assert similarity["solo"] is None, "a speaker's only clip has nothing to be compared with"
    held_out = next(take["prompt"] for take in result["recordings"]["takes"] if take["prompt"]["speaker"] == "ann")
    clips = [clip for clip in read_dataset(dataset, "en").clips if clip.speaker == "ann"]
    recording = next(clip for clip in clips if clip.transcript == held_out["text"])
    encoder = Resemblyzer()
    sounds = [clip.audio.read(16_000) for clip in clips]
    vectors = [encoder(F.pad(sound, (0, max(0, 8000 - len(sound))))) for sound in sounds]  # Half a second at least.
    vector = vectors.pop(clips.index(recording))
    assert similarity["ann"] == pytest.approx(F.cosine_similarity(vector, sum(vectors), dim=0).item(), abs=1e-4)
    assert len(list(tmp_path.glob("out/model/*.mp3"))) == len(result["model"]["takes"])


@pytest.mark.parametrize(("header", "cell"), [("", ""), ("|speaker_name", "|ANN")])
def test_evaluate_knows_the_models_only_voice_in_a_list_that_omits_or_respells_its_name(
    tmp_path, dataset, header, cell
):
    base = kokoro.write_base(tmp_path / "base", {"ann": 0})
    rows = [f"{dataset}/wavs/{number}.wav|red gold{cell}" for number in (0, 2)]
    (tmp_path / "list.csv").write_text("\n".join([f"audio_file|text{header}", *rows]))
    settings = {"clips": 1, "naturalness": False}
    model = evaluate_export(base, [{"path": tmp_path / "list.csv"}], settings)["model"]
    assert list(model.by["speaker"]) == ["ann"]
    assert {"similarity", "unseen_similarity"} & model.scores.keys() == {"similarity"}


def test_evaluate_prints_a_table_and_takes_any_x_vector_model(tmp_path, exported, dataset):
    sizes = {"tdnn_dim": [8, 8], "tdnn_kernel": [3, 1], "tdnn_dilation": [1, 1], "xvector_output_dim": 8}
    config = transformers.AutoConfig.for_model(**slm.backbone_config(slm.RANDOM) | sizes)
    transformers.AutoModelForAudioXVector.from_config(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    options = ["evaluate", exported, "--data", dataset, "--clips", 1, "--recogniser", "none", "--clone"]

    own = dstts(*options).splitlines()
    foreign = dstts(*options, "--speaker-model", tmp_path).splitlines()
    assert own[0].split() == foreign[0].split() == ["runaways", "unseen", "similarity", "naturalness"]
    assert own[1].split()[:3] == foreign[1].split()[:3]
    assert own[1] != foreign[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--language de", "does not speak de"),
        ("--recogniser {folder}/gone", "--recogniser: cannot load"),
        ("--speaker-model {folder}/gone", "--speaker-model: cannot load"),
        ("--base {folder}/gone", "--base: there is nothing at"),
        ("--voice {folder}/gone.wav", "gone.wav"),
        ("--out {data}", "already exists"),
    ],
)
def test_evaluate_names_a_mistake(tmp_path, exported, dataset, options, message):
    given = options.format(folder=tmp_path, data=dataset).split()
    if "--recogniser" not in given:
        given += ["--recogniser", "none"]
    with pytest.raises(UserError, match=message):
        dstts("evaluate", exported, "--data", dataset, *given)


def test_suspects_ranks_every_training_clip_or_says_that_there_is_no_aligner(trained_run):
    clips = json.loads(dstts("suspects", trained_run, "--json"))["clips"]
    assert len({clip["audio"] for clip in clips}) == 9
    assert [clip["mismatch"] for clip in clips] == sorted((clip["mismatch"] for clip in clips), reverse=True)
    _, first = dstts("suspects", trained_run, "--top", 1).splitlines()
    assert first.endswith(f"line {clips[0]['line']} ({clips[0]['audio']}): {clips[0]['text']}")
    with pytest.raises(UserError, match="has no aligner"):
        dstts("suspects", trained_run, "--step", 2)
