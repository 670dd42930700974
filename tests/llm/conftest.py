import pytest
import torch

from tests.support import llm


@pytest.fixture(scope="session")
def mimi(tmp_path_factory):
    return llm.write_mimi(tmp_path_factory.mktemp("mimi"))


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """Write a text model without audio tokens, whose embedding matrix has unused rows, as Qwen's has."""
    return llm.write_base(tmp_path_factory.mktemp("base"), dtype=torch.bfloat16, vocab_size=270)
