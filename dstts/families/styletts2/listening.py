"""A checkpoint's aligner, for looking at single clips."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api.family import Align, Alignment
from dstts.audio.files import resample
from dstts.families.styletts2.data import speaking_mode
from dstts.families.styletts2.export import networks_of, settings_of
from dstts.families.styletts2.framing import pair_count, paired, with_silence
from dstts.families.styletts2.mels import Mels
from dstts.families.styletts2.text import Tokenizer, tokens_of
from dstts.nn.aligner import NO_PATH, align
from dstts.nn.lengths import Lengths
from dstts.storage.checkpoint import Checkpoint


def listener(checkpoint: Checkpoint) -> Align | None:
    settings = settings_of(checkpoint)
    if (aligner := networks_of(checkpoint, settings, ["text_aligner"]).get("text_aligner")) is None:
        return None
    tokenizer, mels = Tokenizer(speaking_mode(settings, checkpoint.assets())), Mels(settings)

    @torch.no_grad()
    def listen(text: str, language: str, audio: Tensor, rate: int) -> Alignment:
        audio = resample(audio, rate, settings.mel.sample_rate)
        tokens, pairs = torch.tensor(tokens_of(tokenizer.phonemes(text, language))), pair_count(settings, len(audio))
        mel = mels(with_silence(settings, audio))[:, : 2 * pairs]
        if settings.aligner.kind == "forward_sum":
            return align(aligner, tokens, paired(mel))
        none_hidden = torch.zeros(1, len(tokens), dtype=torch.bool)
        logits, attention = aligner(
            mel[None], Lengths.of([pairs]), tokens[None], Lengths.of([len(tokens)]), none_hidden
        )
        # A recogniser gives no likelihood of the frames. So this is a token's by chance over that by the sound.
        mismatch = F.cross_entropy(logits[0], tokens).exp().item() / settings.tokens
        return Alignment(attention[0].T, min(NO_PATH, mismatch))

    return listen
