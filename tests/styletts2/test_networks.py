"""Compare each StyleTTS2 network with what upstream computed from the same seeded weights and inputs."""

import math

import pytest
import torch

from dstts.families.styletts2.config import ISTFTNET, PRESETS, Settings
from dstts.families.styletts2.losses import MelDistance
from dstts.families.styletts2.networks import STORED
from dstts.families.styletts2.networks.diffusion import Denoising, RealStyles, Sampling
from dstts.nn import slm
from dstts.nn.adversarial import discriminator_loss, feature_matching_loss, generator_loss, relativistic_loss
from dstts.nn.lengths import Lengths
from dstts.nn.monotonic import monotonic_path
from dstts.nn.styletts.decoder import SourceNoise, Stft, harmonic_excitation, moving_average
from dstts.nn.styletts.mels import LogMel, frame_energy
from tests.support.seeded import assert_agrees, expectations, layout, noise, tokens, voice
from tests.support.seeded_networks import build, narrow, original_tensors, seeded, settle_angles

EXPECTED = expectations("networks")
TEXT = tokens("text", 11)[None]
LENGTHS = Lengths.of([11])
STYLE = noise("style", 1, 8)
PITCH = (100 + 10 * noise("pitch", 1, 16)) * (torch.arange(16) % 8 > 2)
HISS = SourceNoise(noise("hiss", 1, 4800, 9))
SPEAKERS = pytest.mark.parametrize("speakers", ["one", "many"])


def check(name, tensor):
    assert_agrees(tensor, EXPECTED[name])


def check_gradients(name, result, **inputs):
    gradients = torch.autograd.grad(result, list(inputs.values()), noise("direction", result.numel()).view_as(result))
    for key, gradient in zip(inputs, gradients, strict=True):
        check(f"{name}.by_{key}", gradient)


def recorded_and_generated():
    return voice("recorded", 2400)[None], (0.1 * noise("generated", 1, 2400)).requires_grad_()


@pytest.mark.parametrize("preset", ["libritts", "ljspeech"])
def test_the_published_sizes_have_the_originals_tensor_names_and_shapes(preset):
    settings = Settings.model_validate(PRESETS[preset] | {"slm": {"name": slm.RANDOM_BASE}})
    with torch.device("meta"):
        tensors = {key: original_tensors(key, build(key, settings)) for key in STORED}
    tensors["wd"] = {name: tensor for name, tensor in tensors.pop("slm").items() if name.startswith("wd.")}
    expected = {key: value for key, value in expectations("layouts").items() if key.startswith(preset)}
    assert {f"{preset}.{key}": layout(own) for key, own in tensors.items()} == expected


def test_the_text_encoder():
    check("text_encoder", seeded("text_encoder", narrow())(TEXT, LENGTHS))


def test_pl_bert_and_its_projection():
    read = seeded("bert", narrow())(TEXT, LENGTHS)
    check("bert", read)
    check("bert_encoder", seeded("bert_encoder", narrow())(read))


def test_the_style_encoder_and_its_spectral_norm():
    encoder = seeded("style_encoder", narrow())
    check("style.80", encoder(noise("mel", 1, 80, 80)))
    check("style.107", style := encoder(noise("mel", 1, 80, 107)))
    check_gradients("style", style, weight=encoder.shared["1"].conv2.weight_orig)
    encoder.advance()
    check("style.advanced", encoder(noise("mel", 1, 80, 107)))


def test_the_predictor():
    predictor = seeded("predictor", narrow())
    durations = predictor(STYLE, text=noise("text", 1, 11, 16), lengths=LENGTHS)
    contours = predictor(STYLE, frames=noise("frames", 1, 24, 13))
    check("durations", durations.logits)
    check("encoded", durations.encoded)
    check("pitch", contours.pitch)
    check("energy_contour", contours.energy)


def diffusion_and_inputs(speakers):
    many = speakers == "many"
    text = noise("text", 1, 11, 24).requires_grad_()
    reference = noise("reference", 1, 16) if many else None
    return seeded("diffusion", narrow(multispeaker=many)), text, reference


@SPEAKERS
def test_the_denoiser(speakers):
    diffusion, text, reference = diffusion_and_inputs(speakers)
    level = torch.tensor([[-0.4]])
    dropped = torch.tensor([False])
    check(f"denoiser.{speakers}", diffusion.unet(noise("noisy", 1, 16), level, text, LENGTHS, dropped, reference))


@SPEAKERS
@pytest.mark.parametrize(("steps", "guidance"), [(3, 1.0), (5, 1.5)])
def test_the_sampler(speakers, steps, guidance):
    diffusion, text, reference = diffusion_and_inputs(speakers)
    sampling = Sampling(noise("sampling", steps, 1, 16), torch.arange(2 * steps - 2)[:, None] == 1, guidance)
    sampled = diffusion(text, LENGTHS, reference, RealStyles(torch.tensor(0.3)), sampling).sampled
    check(f"sampled.{speakers}.{steps}", sampled)
    check_gradients(f"sampled.{speakers}.{steps}", sampled, text=text)


@SPEAKERS
@pytest.mark.parametrize("dropped", [False, True])
def test_the_edm_loss(speakers, dropped):
    diffusion, text, reference = diffusion_and_inputs(speakers)
    real_styles = RealStyles(torch.tensor(0.3), 0.3 * noise("target", 1, 16))
    denoising = Denoising(torch.tensor([math.exp(-2)]), noise("denoising", 1, 16), torch.tensor([dropped]))
    check(f"edm.{speakers}.{dropped}", diffusion(text, LENGTHS, reference, real_styles, denoising=denoising).loss)


def test_the_excitation():
    check("excitation", harmonic_excitation(narrow(), PITCH, HISS))


@pytest.mark.parametrize("kind", ["hifigan", "istftnet"])
def test_the_decoder(kind, monkeypatch):
    settle_angles(monkeypatch)
    blocks = {"block_kernels": [3, 5], "block_dilations": [[1, 3, 5], [1, 2, 4]]}
    # Upstream hard-codes the widths.
    settings = narrow(width=512, decoder=blocks | (ISTFTNET if kind == "istftnet" else {}))
    decoder = seeded("decoder", settings)
    loudness = noise("energy", 1, 16)
    text, style, pitch = (x.clone().requires_grad_() for x in (noise("text", 1, 512, 8), STYLE, PITCH))

    check(kind, audio := decoder(text, pitch, loudness, style, harmonic_excitation(settings, pitch, HISS)))
    alpha = decoder.get_parameter("generator.resblocks.1.alpha1.2")
    check_gradients(kind, audio, text=text, style=style, pitch=pitch, alpha=alpha)

    pitch = moving_average(pitch, 3)
    loudness = moving_average(loudness, 15)
    check(f"{kind}.smoothed", decoder(text, pitch, loudness, style, harmonic_excitation(settings, pitch, HISS)))


def test_rounding_does_not_turn_the_angles_of_istftnets_first_frame():
    signal = noise("source", 50, 100)
    spectra = Stft(20, 5)
    torch.testing.assert_close(*(spectra.analyse(each)[..., 0] for each in (signal, signal * (1 + 2e-7))))


def test_the_aligner():
    aligner = seeded("text_aligner", narrow())
    aligned = aligner(noise("mel", 1, 80, 60), Lengths.of([30]), TEXT, LENGTHS, torch.arange(11)[None] % 4 == 2)
    check("aligner.logits", aligned.logits)
    check("aligner.attention", aligned.attention)
    rnn = aligner.asr_s2s.decoder_rnn.weight_ih
    conv = aligner.init_cnn.conv.weight
    check_gradients("aligner", aligned.attention, rnn=rnn, conv=conv)


def test_the_monotonic_path():
    assert monotonic_path(noise("scores", 1, 11, 30), (11,), (30,))[0].sum(1).tolist() == EXPECTED["path"]


def test_the_pitch_extractor():
    check("jdc", seeded("pitch_extractor", narrow())(noise("mel", 1, 80, 20)))


def test_mels_and_their_energy():
    check("mels", mels := LogMel(narrow())(voice("recorded", 4801)))
    check("energy", frame_energy(mels))


def test_the_mel_loss():
    recorded, generated = recorded_and_generated()
    check("mel_loss", loss := MelDistance(narrow())(generated, recorded))
    check_gradients("mel_loss", loss, audio=generated)


def test_the_waveform_discriminators_and_their_losses():
    """Compare with upstream's relativistic loss in fp64, since fp32 rounding decides whether it counts the median."""
    discriminators = seeded("discriminators", narrow()).requires_grad_(False)
    recorded, generated = recorded_and_generated()
    real = discriminators(recorded)
    fake = discriminators(generated)
    check("scores", torch.cat([score.flatten() for score in fake.scores]))
    check("features", features := feature_matching_loss(fake, real))
    check("generator", fooling := generator_loss(fake))
    check("relativistic.generator", relative := relativistic_loss(fake.scores, real.scores))
    check_gradients("gan", fooling + 2 * features + relative, audio=generated)
    check("discriminator", discriminator_loss(discriminators(torch.cat([recorded, generated]))))
    check("relativistic.discriminator", relativistic_loss(real.scores, fake.scores))


def test_the_relativistic_loss_below_and_at_its_ceiling():
    spreads = ((20, 0.05), (21, 0.1), (30, 1.0))
    sides = [[noise(f"{side}{n}", 1, size) * spread for n, (size, spread) in enumerate(spreads)] for side in "ab"]
    check("relativistic.capped", relativistic_loss(*sides))


def test_the_slm_head():
    check("slm.scores", seeded("slm", narrow())(recorded_and_generated()[1]).scores[0])
