import pytest
import torch

from dstts.api.plain_loop import plain_loop
from dstts.api.testing import recipe_of
from dstts.nn.dropout import Dropout
from dstts.nn.packed_attention import Packing
from dstts.trainer.sampler import draw
from tests.support import styletts2, tacotrons, xtts

DRAWS, _ = draw(range(4), seed=0, step=1)


def correlation(one, other):
    return abs(torch.corrcoef(torch.stack([one.flatten(), other.flatten()]).float())[0, 1])


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_masks_have_their_rate_and_are_independent(rate):
    dropout = Dropout.padded(DRAWS, 500, 256)
    kept = dropout.kept(rate, 500, 256)
    assert kept.float().mean() == pytest.approx(1 - rate, abs=0.005)
    assert dropout(torch.ones(4, 500, 256), rate).mean() == pytest.approx(1, abs=0.01)
    others = [dropout["a"], dropout["b"], dropout["a"]["b"], dropout["b"]["a"]]
    others.append(Dropout.padded(draw(range(4), seed=0, step=2)[0], 500, 256))
    masks = [kept, *(kept.roll(1, dim) for dim in range(3)), *(each.kept(rate, 500, 256) for each in others)]
    assert max(correlation(one, other) for place, one in enumerate(masks) for other in masks[:place]) < 0.01
    by_channel = torch.corrcoef(kept.flatten(0, 1).T.float()) - torch.eye(256)
    assert by_channel.abs().max() < 0.15


def test_a_clips_mask_does_not_depend_on_its_neighbours_or_padding():
    among_others = Dropout.padded(DRAWS, 90, 64)["a"]
    alone = Dropout.padded(DRAWS[2:3], 7, 16)["a"]
    assert torch.equal(among_others.kept(0.5, 7, 16)[2], alone.kept(0.5, 7, 16)[0])


def test_attention_dropout_follows_the_clips_too():
    qkv = torch.randn(12, 3, 2, 4)
    lengths = [5, 7]
    both = Packing.of(lengths).attend(qkv, dropout := Dropout.packed(DRAWS[:2], lengths, 14), 0.3)
    torch.testing.assert_close(both[5:], Packing.of([7]).attend(qkv[5:], Dropout.packed(DRAWS[1:2], [7], 20), 0.3))
    torch.testing.assert_close(Packing.of(lengths).attend(qkv, dropout, 1e-9), plain := Packing.of(lengths).attend(qkv))
    assert not torch.allclose(both, plain)


@pytest.mark.parametrize("family", ["xtts", "styletts2", "tacotron2", "tacotron"])
def test_every_family_drops_out_by_default(tmp_path, dataset, family):
    phases = [{"name": {"xtts": "pretrain", "styletts2": "stage1"}.get(family, "train"), "steps": 1}]
    if family in tacotrons.FAMILIES:
        path = tacotrons.write_config(tmp_path, dataset, family, phases=phases)
    else:
        path = {"xtts": xtts, "styletts2": styletts2}[family].write_config(tmp_path, dataset, phases=phases)
    assert plain_loop(*recipe_of(path))[0] != plain_loop(*recipe_of(path, "model.dropout=0"))[0]
