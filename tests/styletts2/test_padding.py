"""Test that a clip's result depends neither on the other clips in its batch nor on the values in its padding."""

import pytest
import torch

from dstts.errors import UserError
from dstts.families.styletts2.config import ISTFTNET
from dstts.families.styletts2.losses import MelDistance
from dstts.families.styletts2.networks.diffusion import Denoising, RealStyles, Sampling
from dstts.nn.adversarial import discriminator_loss, feature_matching_loss, generator_loss, relativistic_loss
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths
from dstts.nn.styletts.decoder import SourceNoise, harmonic_excitation
from dstts.trainer.sampler import draw
from tests.support.seeded import noise, tokens
from tests.support.seeded_networks import narrow, seeded, settle_angles

COUNTS = (7, 12, 3)
TEXTS = tokens("texts", 36).view(3, 12)
STYLES = noise("styles", 3, 8)


def assert_alone_as_together(run):
    """Check that `run`, given clip indices, returns the same zero-padded results for each clip as in a batch."""
    with torch.no_grad():
        together = run([0, 1, 2])
        for clip in range(3):
            for own, shared in zip(run([clip]), together, strict=True):
                padded = torch.zeros_like(shared[clip])
                padded[tuple(map(slice, own.shape[1:]))] = own[0]
                torch.testing.assert_close(shared[clip], padded, rtol=0, atol=1e-4 * own.abs().max().item())


def cut(tensor, clips):
    """Select clips from a (clips, tokens, ...) tensor with noise in its padding, and return their lengths too."""
    lengths = Lengths.of([COUNTS[clip] for clip in clips])
    return tensor[clips, : max(lengths.counts)], lengths


def generator(clips):
    return [torch.Generator().manual_seed(clip) for clip in clips]


def test_the_text_encoders():
    acoustic = seeded("text_encoder", narrow())
    bert = seeded("bert", narrow())

    def run(clips):
        text, lengths = cut(TEXTS, clips)
        return acoustic(text, lengths), bert(text, lengths) * lengths.real[..., None]

    assert_alone_as_together(run)


def test_the_style_encoder():
    encoder = seeded("style_encoder", narrow())
    mels = noise("mels", 3, 80, 130)
    frames = (80, 123, 97)
    assert_alone_as_together(lambda clips: [encoder(mels[clips], tuple(frames[clip] for clip in clips))])
    assert_alone_as_together(lambda clips: [encoder(mels[clips])])
    with pytest.raises(UserError, match="79 mel frames"):
        encoder(mels, (80, 79, 97))


def test_the_predictor():
    predictor = seeded("predictor", narrow())

    def run(clips):
        text, lengths = cut(noise("texts", 3, 12, 16), clips)
        logits, encoded = predictor(STYLES[clips], text=text, lengths=lengths)
        contours = predictor(STYLES[clips], frames=noise("frames", 3, 24, 9)[clips])
        return logits * lengths.real[..., None], encoded, *contours

    assert_alone_as_together(run)


@pytest.mark.parametrize("many", [False, True])
def test_the_diffusion_with_its_draws(many):
    diffusion = seeded("diffusion", settings := narrow(multispeaker=many))

    def run(clips):
        known = RealStyles(torch.tensor(0.3), noise("targets", 3, 16)[clips])
        draws = Sampling.draw(settings, 3, generator(clips), 0.5), Denoising.draw(settings, generator(clips), 0.5)
        return diffusion(*cut(noise("texts", 3, 12, 24), clips), noise("references", 3, 16)[clips], known, *draws)

    assert_alone_as_together(run)


@pytest.mark.parametrize("kind", [{}, ISTFTNET], ids=["hifigan", "istftnet"])
def test_the_decoder_with_its_draws(kind, monkeypatch):
    settle_angles(monkeypatch)
    sizes = {"width": 16, "text_width": 4, "channels": 32, "block_kernels": [3], "block_dilations": [[1]]}
    decoder = seeded("decoder", settings := narrow(decoder=sizes | kind))

    def run(clips):
        text = noise("texts", 3, 16, 6)
        pitch = 100 * noise("pitch", 3, 12).relu()
        energy = noise("energy", 3, 12)
        source = harmonic_excitation(settings, pitch[clips], SourceNoise.draw(settings, 12, generator(clips)))
        return [decoder(text[clips], pitch[clips], energy[clips], STYLES[clips], source)]

    assert_alone_as_together(run)


def test_the_aligner():
    aligner = seeded("text_aligner", narrow())
    pairs = (20, 15, 9)

    def run(clips):
        frames = Lengths.of([pairs[clip] for clip in clips])
        (text, lengths) = cut(TEXTS, clips)
        logits, attention = aligner(noise("mels", 3, 80, 40)[clips], frames, text, lengths, text % 5 == 0)
        return logits * lengths.real[..., None], attention

    assert_alone_as_together(run)


def test_the_pitch_extractor_in_training_mode():
    extractor = seeded("pitch_extractor", narrow()).train()
    assert_alone_as_together(lambda clips: [extractor(noise("mels", 3, 80, 4)[clips])])


def test_the_waveform_losses_are_sums_over_clips():
    settings = narrow(discriminators={"period_channels": [4, 8], "fft_channels": 4})
    discriminators = seeded("discriminators", settings)
    slm = seeded("slm", settings)
    distance = MelDistance(settings)
    levels = torch.tensor([[0.01], [0.1], [0.3]])

    def losses(clips):
        recorded, generated = ((levels * noise(name, 3, 2400))[clips] for name in ("recorded", "generated"))
        real = discriminators(recorded)
        fake = discriminators(generated)
        both = discriminators(torch.cat([recorded, generated]))
        adversarial = generator_loss(fake), discriminator_loss(both), relativistic_loss(real.scores, fake.scores)
        features = feature_matching_loss(fake, real), feature_matching_loss(slm(generated), slm(recorded))
        return torch.stack([distance(generated, recorded), *adversarial, *features])

    torch.testing.assert_close(losses([0, 1, 2]), sum(losses([clip]) for clip in range(3)), rtol=1e-4, atol=0)


def gradients(network, results):
    loss = sum((result * noise("weights", *result.shape[1:])).sum() for result in results)
    used = [parameter for name, parameter in network.named_parameters() if not name.startswith("ctc_linear")]
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, used)])


def test_the_style_encoders_gradient_is_a_sum_over_clips_whatever_their_lengths_and_padding():
    encoder = seeded("style_encoder", narrow()).double()
    frames = (81, 96, 95, 113)
    mels = noise("mels", 4, 80, 113).double().where(Lengths.of(frames).real[:, None], torch.nan)
    alone = [encoder(mel[None, :, :count]) for mel, count in zip(mels, frames, strict=True)]
    torch.testing.assert_close(gradients(encoder, [encoder(mels, frames)]), gradients(encoder, [torch.cat(alone)]))


def test_the_aligner_drops_the_same_elements_of_a_clip_in_any_batch():
    aligner = seeded("text_aligner", narrow(dropout=0.2)).train()
    pairs = (20, 15, 9)
    draws, _ = draw(range(3), 0, 1)

    def run(clips, dropout=None):
        frames = Lengths.of([pairs[clip] for clip in clips])
        text, lengths = cut(TEXTS, clips)
        dropout = dropout or Dropout.padded([draws[clip] for clip in clips], 20, 256)
        return [aligner(noise("mels", 3, 80, 40)[clips], frames, text, lengths, text % 5 == 0, dropout).attention]

    assert_alone_as_together(run)
    assert not torch.allclose(run([0])[0], run([0], NO_DROPOUT)[0])
