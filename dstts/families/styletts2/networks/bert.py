"""PL-BERT, the phoneme-level ALBERT that the predictor and the style diffusion read."""

import torch
from torch import Tensor, nn

from dstts.errors import UserError
from dstts.families.styletts2.config import Networks
from dstts.nn.lengths import Lengths


class PlBert(nn.Module):
    def __init__(self, settings: Networks) -> None:
        from transformers import AlbertConfig, AlbertModel  # takes seconds to import

        super().__init__()
        size = settings.bert
        self.positions = size.positions
        # No dropout: PL-BERT's config has a `dropout` key, but ALBERT has never read it.
        config = AlbertConfig(
            vocab_size=settings.tokens,
            embedding_size=size.embedding_width,
            hidden_size=size.width,
            num_hidden_layers=size.layers,
            num_attention_heads=size.heads,
            intermediate_size=size.inner_width,
            max_position_embeddings=size.positions,
        )
        self.albert = AlbertModel(config)
        # No checkpoint holds these buffers, so a network that is built around stored weights would have them empty.
        del self.albert.embeddings.position_ids, self.albert.embeddings.token_type_ids
        for name, parameter in self.albert.named_parameters():
            parameter.requires_grad_(not name.startswith("pooler."))  # Checkpoints hold it, and nothing reads it.

    def forward(self, tokens: Tensor, lengths: Lengths) -> Tensor:
        """(clips, tokens) to (clips, tokens, bert.width). What stands in the padding means nothing."""
        if (longest := tokens.shape[1]) > self.positions:
            raise UserError(f"a text has {longest} tokens, but PL-BERT reads at most {self.positions}. Split the text.")
        # ALBERT's own masking waits for the device.
        x = self.albert.embeddings(
            input_ids=tokens,
            token_type_ids=torch.zeros_like(tokens),
            position_ids=torch.arange(longest, device=tokens.device)[None],
        )
        bias = x.new_zeros(tokens.shape).masked_fill(~lengths.real, -torch.inf)
        return self.albert.encoder(x, attention_mask=bias[:, None, None])[0]


class BertProjection(nn.Linear):
    """From PL-BERT's width to the predictor's."""

    def __init__(self, settings: Networks) -> None:
        super().__init__(settings.bert.width, settings.width)
