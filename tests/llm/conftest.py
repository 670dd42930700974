import pytest
import torch

from tests.support import llm


@pytest.fixture(scope="session")
def mimi(tmp_path_factory):
    return llm.write_mimi(tmp_path_factory.mktemp("mimi"))


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """It does not speak. As Qwen's, its table has spare rows."""
    return llm.write_base(tmp_path_factory.mktemp("base"), dtype=torch.bfloat16, vocab_size=270)
