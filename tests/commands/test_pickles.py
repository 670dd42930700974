import os
from collections import defaultdict

import numpy as np
import pytest
import torch

from dstts.errors import UserError
from dstts.storage.pickles import read_pickle


class Settings(dict):
    pass


class Command:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("modern", [False, True])
def test_weights_are_read_whatever_lies_beside_them_and_no_code_runs(tmp_path, modern):
    layer = torch.nn.Linear(2, 3)
    content = {"model": layer.state_dict(), "optimizer": torch.optim.Adam(layer.parameters()), "r": np.int64(2)}
    content |= {"loss": np.float32(0.5), "config": Settings(audio=Settings(rate=8)), "seen": defaultdict(list, a=[1])}
    content |= {"array": np.ones(3), "command": Command(str(tmp_path / "ran"))}
    torch.save(content, tmp_path / "model.pth", _use_new_zipfile_serialization=modern)
    read = read_pickle(tmp_path / "model.pth")
    torch.testing.assert_close(read["model"], layer.state_dict())
    assert (read["r"], read["loss"], read["config"]) == (2, 0.5, {"audio": {"rate": 8}})
    assert not (tmp_path / "ran").exists()

    os.truncate(tmp_path / "model.pth", 300)
    with pytest.raises(UserError, match="cut short"):
        read_pickle(tmp_path / "model.pth")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("model.pth", "version https://git-lfs.github.com/spec/v1", "git lfs pull"), ("train.py", "a = 1", "dstts init")],
)
def test_a_file_without_weights_is_called_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read_pickle(tmp_path / name)
