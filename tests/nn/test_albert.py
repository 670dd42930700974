"""Compare dstts's ALBERT with that of transformers, on which PL-BERT was trained."""

import torch
from transformers import AlbertConfig, AlbertModel

from dstts.nn.styletts.albert import Albert
from dstts.nn.styletts.settings import Bert


def test_albert_has_the_tensors_outputs_and_gradients_of_transformers():
    torch.manual_seed(0)
    ours = Albert(20, Bert(layers=3, width=24, heads=2, inner_width=32, embedding_width=8, positions=16)).double()
    sizes = {"hidden_size": 24, "intermediate_size": 32, "embedding_size": 8, "max_position_embeddings": 16}
    config = AlbertConfig(vocab_size=20, num_hidden_layers=3, num_attention_heads=2, initializer_range=0.5, **sizes)
    theirs = AlbertModel(config).double()
    ours.load_state_dict(theirs.state_dict())
    assert list(ours.state_dict()) == list(theirs.state_dict())

    tokens = torch.tensor([[0, 3, 19, 7, 0], [0, 5, 0, 0, 0]])
    real = torch.arange(5) < torch.tensor([[5], [3]])
    outputs = [ours(tokens, real)[real], theirs(tokens, real).last_hidden_state[real]]
    torch.testing.assert_close(*outputs)
    for output in outputs:
        output.sin().sum().backward()
    torch.testing.assert_close(*({name: each.grad for name, each in net.named_parameters()} for net in (ours, theirs)))
