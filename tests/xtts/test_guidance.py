from itertools import combinations, pairwise

import pytest
import torch

from dstts.api.testing import releasing_zero3
from dstts.errors import UserError
from dstts.families.xtts.networks.guidance import AlignedPath, Guide
from dstts.families.xtts.networks.sequences import GptSequences, code_segment, text_segment
from dstts.nn.aligner import AlignerBatch, _with_prior
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import Checkpoint, newest_checkpoint
from dstts.storage.export import Model
from dstts.tools.export import export_run
from tests.support import xtts
from tests.support.results import assert_same_checkpoint, values


def utterances(*sizes):
    return AlignerBatch.pad(
        [torch.arange(tokens) for tokens, _ in sizes], [torch.zeros(frames, 1) for _, frames in sizes]
    )


def test_the_soft_alignment_is_the_mean_over_all_monotonic_paths():
    torch.manual_seed(0)
    batch = utterances((3, 6), (4, 9))
    scores = torch.randn(2, 9, 4)
    paths = [
        torch.arange(3).repeat_interleave(torch.tensor([end - start for start, end in pairwise((0, *cuts, 6))]))
        for cuts in combinations(range(1, 6), 2)
    ]
    chances = torch.stack([_with_prior(scores, batch)[0, range(6), path].sum() for path in paths]).softmax(0)
    expected = torch.zeros(9, 4)
    for path, chance in zip(paths, chances, strict=True):
        expected[range(6), path] += chance
    with torch.no_grad():
        torch.testing.assert_close(batch.soft_alignment(scores)[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("offset", "frames_off_path"), [(0, 0), (2, 0), (3, 2 * 9 + 2 * 5)])
def test_only_attention_more_than_two_tokens_off_the_path_is_penalised(offset, frames_off_path):
    """Use two frames and one token per code, and a head that attends `offset` tokens ahead or to the last token."""
    counts = (12, 8)
    voice = 2
    texts = [text_segment(range(count), 0, 0, with_stop=True) for count in counts]
    rows = GptSequences.pack(voice, texts, [code_segment([0] * count, [0] * count, 0, 0) for count in counts])
    on_path = torch.zeros(2, 24, 12)
    qkv = torch.zeros(sum(rows.packing.lengths), 3, 1, 12)
    start = 0
    for clip, (count, length) in enumerate(zip(counts, rows.packing.lengths, strict=True)):
        first_token = start + voice + 1
        first_code = start + voice + count + 2
        for n in range(count):
            on_path[clip, 2 * n : 2 * n + 2, n] = 1
            qkv[first_token + n, 1, 0, n] = qkv[first_code + n, 0, 0, min(n + offset, count - 1)] = 20
        start += length
    path = AlignedPath.of(rows, utterances((12, 24), (8, 16)), on_path, frames_per_code=2, tolerance=2)
    assert path.off_path(qkv).item() == pytest.approx(frames_off_path, abs=1e-3)


def test_the_heads_that_already_follow_are_the_guided_ones():
    guide = Guide(all_heads=5, guided_heads=2)
    off_path = torch.ones(5, requires_grad=True)
    assert guide(off_path) == 0
    guide.advance(torch.tensor([9.0, 1, 8, 2, 7]))
    assert torch.autograd.grad(guide(off_path), off_path)[0].tolist() == [0, 0.5, 0, 0.5, 0]


def test_guidance_alone_pulls_the_heads_in_under_zero3_with_recomputation_and_resumes(tmp_path, dataset, exported):
    silent = dict.fromkeys(("codes", "text"), 0)
    phase = xtts.steady("pretrain", steps=6, lr=2e-2, freeze=["vocoder", "aligner"])
    phase["losses"] = silent | {"guidance": {"weight": 1, "warmup": 0}}
    path = xtts.write_config(
        tmp_path,
        dataset,
        model={"guidance": {"tolerance": 0}},
        phases=[{"name": "pretrain", "steps": 1, "lr": 2e-4, "freeze": ["vocoder"]}, phase],
        batch={"clips": 9},
        deepspeed=releasing_zero3(tmp_path),
        activation_checkpointing=True,
        save={"every": 4},
    )
    xtts.train(path, ranks=2)
    first, *guided = (step["guidance"] for step in values(tmp_path / "run", "loss")[1:])
    assert first == 0
    assert guided[-1] < 0.7 * guided[0]
    export_run(tmp_path / "run", tmp_path / "voice")
    assert Model.open(tmp_path / "voice").weights.keys() == Model.open(exported).weights.keys()

    unbroken = Checkpoint.open((tmp_path / "run/step-7").rename(tmp_path / "unbroken"))
    xtts.train(path, ranks=2)
    assert_same_checkpoint(newest_checkpoint(tmp_path / "run"), unbroken)


def test_guidance_without_a_trained_aligner_is_refused(tmp_path, dataset):
    phases = [{"name": "joint", "freeze": ["aligner"], "losses": {"guidance": 1}}]
    with pytest.raises(UserError, match="has not been trained by then"):
        resolve_config(xtts.write_config(tmp_path, dataset, phases=phases))
