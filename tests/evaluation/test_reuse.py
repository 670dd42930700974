from dataclasses import replace

import numpy as np
import soundfile

from dstts.audio.files import AudioFile
from dstts.config.evaluation import Evaluate
from dstts.evaluation.records import INDEX, Prompt, write_record
from dstts.evaluation.reuse import reuse, task_digest
from dstts.evaluation.samples import EvalItem
from dstts.evaluation.scores import summarise


def test_the_digest_follows_the_audio_the_text_the_metrics_and_the_seed(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    prompt = Prompt(key="a", kind="yours", text="Red.", speaker="ann", language="en", trained=True)
    item = EvalItem(prompt, (AudioFile.open(tmp_path / "a.wav"),), None, 0.1)
    digests = [task_digest([item], Evaluate(), 0)]
    assert task_digest([item], Evaluate(patience=3), 0) == digests[0]
    digests.append(task_digest([item], Evaluate(), 1))
    digests.append(task_digest([item], Evaluate(naturalness=False), 0))
    digests.append(task_digest([replace(item, prompt=prompt.model_copy(update={"text": "Gold."}))], Evaluate(), 0))
    soundfile.write(tmp_path / "a.wav", np.full(8000, 0.1), 8000)
    digests.append(task_digest([item], Evaluate(), 0))
    assert len(set(digests)) == len(digests)


def test_only_an_intact_evaluation_of_the_same_inputs_is_reused(tmp_path):
    for name, inputs in {"without": "", "other": "b", "damaged": "a", "same": "a"}.items():
        write_record(tmp_path / name, summarise([], name), {}, inputs)
    (tmp_path / "damaged" / INDEX).write_text("{")
    unusable = [tmp_path / name for name in ("absent", "without", "other", "damaged")]
    assert reuse("a", unusable, tmp_path / "new") is None
    assert reuse("a", [*unusable, tmp_path / "same"], tmp_path / "new").recogniser == "same"
    assert (tmp_path / "new" / INDEX).read_bytes() == (tmp_path / "same" / INDEX).read_bytes()
