import pytest
import soundfile
import torch

from dstts.api.speaker import Utterance
from dstts.config.evaluation import Evaluate
from dstts.data.listing import read_dataset
from dstts.errors import UserError
from dstts.evaluation.samples import choose_items, synthesise
from dstts.evaluation.scores import count_errors, error_rates
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import Position
from dstts.text.sentences import spoken_words
from dstts.trainer.scoring import best_metric_model, keep_best
from tests.support import xtts


@pytest.mark.parametrize(
    ("text", "language", "words"),
    [
        ("It’s 21, well-known!", "en", "its twenty one well known"),
        ("1,000 Äpfel", "de-DE", "eintausend äpfel"),
        ("नमस्ते, दुनिया।", "hi", "नमस्ते दुनिया"),
        ("你好。", "zh-cn", "你 好"),
        ("0123456789012 7", "xx", "0123456789012 7"),
    ],
)
def test_spelling_does_not_count_as_an_error(text, language, words):
    assert spoken_words(text, language) == words.split()


def test_errors_are_told_apart_and_weighted_by_words():
    pairs = [("a b c d", "A b, c."), ("e", "e uh uh"), ("f g h", "f x h")]
    rates = error_rates([count_errors(text, heard, "en") for text, heard in pairs])
    assert rates == pytest.approx({"wer": 4 / 8, "skipped": 1 / 8, "inserted": 2 / 8, "cer": 9 / 13})
    assert count_errors("hi", "hi " * 500, "en").inserted == 4
    assert count_errors("...", "hi", "en") is None


def test_the_best_is_the_lowest_error_or_the_highest_similarity():
    def best(measure):
        position = Position()
        for position.step, value in enumerate([float("nan"), 0.5, 0.2, 0.7, 0.2, 0.7]):
            keep_best(position, measure, {measure: value})
            keep_best(position, measure, {"other": 0.0})
        return position.best.step, position.evaluations_since_best

    assert (best("wer"), best("similarity"), best("naturalness")) == ((2, 3), (3, 2), (3, 2))


def test_a_best_similarity_by_a_models_own_encoder_gives_way_to_resemblyzers(tmp_path, dataset):
    config = resolve_config(xtts.write_config(tmp_path, dataset, evaluate={"speak": True}), ["save.best=similarity"])
    position = Position(step=2, best={"measure": "similarity", "step": 1, "value": 0.99})
    keep_best(position, "similarity", {"similarity": 0.7}, best_metric_model(config))
    assert (position.best.step, position.best.value) == (2, 0.7)


@pytest.fixture
def clips(tmp_path):
    """Make ten training clips and seven held-out ones. The speaker `cy` has no training clips."""
    rows = [("ann", "en")] * 9 + [("bo", "de")] + [("ann", "en")] * 4 + [("cy", "en")] * 2 + [("bo", "de")]
    lines = ["audio_file|text|speaker_name|language"]
    for number, (speaker, language) in enumerate(rows):
        soundfile.write(tmp_path / f"{number}.wav", torch.rand(32000).numpy() - 0.5, 16000)
        lines.append(f"{number}.wav|We say {chr(97 + number) * 5} loudly now.|{speaker}|{language}")
    (tmp_path / "metadata.csv").write_text("\n".join(lines))
    return read_dataset(tmp_path, "en").clips


def test_the_items_cover_every_speaker_and_language_and_the_hard_cases(clips):
    items = choose_items(Evaluate(clips=3, sentences=["Mine."]), clips[10:], clips[:10])
    recorded = {item.prompt.speaker: item for item in items if item.recording}
    assert {name: item.prompt.trained for name, item in recorded.items()} == {"ann": True, "bo": True, "cy": False}
    assert all(item.recording not in item.references for item in recorded.values())
    assert recorded["ann"].references == tuple(clip.audio for clip in clips[:8])
    assert (items[0].prompt.text, items[0].prompt.speaker) == ("Mine.", "ann")
    for language in ("en", "de"):
        words = {item.prompt.kind: item.prompt.text.split() for item in items if item.prompt.language == language}
        assert len(words["one-word"]) == 1
        assert len(set(words["repeated"][1:5])) == 1
        assert len(words["long"]) == 10


def test_a_take_that_outlasts_its_text_is_cut_off_and_counted(clips):
    class Babbler:
        """Stand in for a model that generates 4 s of audio, whatever the text."""

        sample_rate = 1000
        longest_sentence = 250
        imitates = True
        knows = "en".__eq__
        clone = len

        def say(self, sentence, language, voice, temperature, generator, most_seconds):
            return Utterance(torch.ones(round(1000 * min(4, most_seconds))), finished=most_seconds >= 4)

    samples = list(synthesise(Babbler(), choose_items(Evaluate(), clips[10:], clips[:10]), seed=0))
    assert {sample.item.prompt.language for sample in samples} == {"en"}
    assert {sample.item.prompt.kind for sample in samples if sample.runaway} == {"one-word"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("save.best=WER", "needs evaluate.recogniser"),
        ("save.best=similarty", "Did you mean 'similarity'"),
        ("save.best=runaway evaluate.speak=false", "evaluate.speak is off"),
        ("save.best=similarity evaluate.speaker_model=none", "needs a speaker model"),
        ("save.best=naturalness evaluate.naturalness=false", "evaluate.naturalness is off"),
        ("save.best=none evaluate.patience=2", "cannot be `none`"),
        ("evaluate.recognizer=x", "Did you mean 'recogniser'"),
        ("evaluate.sentences=[a,'']", "sentences.1.text: it is empty"),
        ("trackers.wandb={projekt:x}", "unknown key"),
    ],
)
def test_an_evaluation_that_cannot_work_is_refused(tmp_path, dataset, override, message):
    with pytest.raises(UserError, match=message):
        resolve_config(xtts.write_config(tmp_path, dataset, evaluate={"speak": True}), override.split())


def test_wandb_is_off_unless_asked_for_by_a_switch_or_a_project(tmp_path, dataset):
    path = xtts.write_config(tmp_path, dataset)
    asked = [[], ["trackers.wandb=false"], ["trackers.wandb=true"], ["trackers.wandb=mine"]]
    found = [resolve_config(path, overrides).trackers.wandb for overrides in asked]
    assert [each and each.project for each in found] == [None, None, "dstts", "mine"]
