import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from dstts.audio.spectra import SpectralDistance, low_pass
from dstts.errors import UserError
from dstts.nn import slm
from dstts.nn.adversarial import DiscriminatorOutput, discriminator_loss, generator_loss
from dstts.nn.aligner import Aligner, AlignerBatch
from dstts.storage.tensors import load_tensors
from dstts.text.sentences import split_sentences


def tone(hertz, rate=24000):
    return torch.sin(2 * torch.pi * hertz * torch.arange(8192).double() / rate)[None].float() * torch.hann_window(8192)


def test_waveform_losses_ignore_what_lies_above_the_recordings_band():
    distance = SpectralDistance(24000, [512], 1024, 80, floor=1e-2)

    def loss(extra, band):
        band = torch.tensor([band])
        return sum(distance(low_pass(tone(440) + extra, band), low_pass(tone(440), band)))

    assert loss(tone(9000), 16000 / 24000) < 1e-3
    assert min(loss(tone(7000), 16000 / 24000), loss(tone(11900), 1.0), loss(tone(9000), 2.0)) > 0.1


def test_the_gan_losses_want_opposite_things():
    def verdict(*scores):
        return DiscriminatorOutput([torch.tensor(scores)[:, None]], [])

    assert (discriminator_loss(verdict(1.0, 0.0)), discriminator_loss(verdict(0.0, 1.0))) == (0, 2)
    assert (generator_loss(verdict(1.0, 1.0)), generator_loss(verdict(0.0, 0.0))) == (0, 2)


def test_the_aligner_finds_uneven_durations_and_wrong_transcripts_by_itself():
    torch.manual_seed(0)
    sounds = torch.randn(6, 8)
    aligner = Aligner(vocabulary=6, bands=8, width=16)
    texts = [torch.randperm(6)[: 3 + clip % 3] for clip in range(24)]
    paths = [torch.arange(len(text)).repeat_interleave(torch.randint(3, 14, text.shape)) for text in texts]
    batch = AlignerBatch.pad(texts, [sounds[text[path]] for text, path in zip(texts, paths, strict=True)])
    optimizer = torch.optim.Adam(aligner.parameters(), 1e-2)
    for _ in range(60):
        optimizer.zero_grad()
        batch.forward_sum_loss(aligner(batch)).backward()
        optimizer.step()
    rows = zip(aligner(batch), texts, paths, strict=True)
    right = torch.cat([scores[: len(path), : len(text)].argmax(1) == path for scores, text, path in rows])
    assert right.float().mean() > 0.9

    mels = [mel[:frames] for mel, frames in zip(batch.mels, batch.frame_counts, strict=True)]
    own, swapped = ([aligner.align(texts[n - shift], mel).mismatch for n, mel in enumerate(mels)] for shift in (0, 1))
    assert (torch.tensor(swapped)[:, None] > torch.tensor(own)).float().mean() > 0.9
    assert aligner.align(texts[0], mels[0][:2]).mismatch > max(own)


@pytest.mark.parametrize("kind", slm.BACKBONES)
def test_each_kind_of_backbone_loads_from_a_folder_and_passes_gradients_to_the_audio(tmp_path, kind):
    config = transformers.AutoConfig.for_model(**slm.backbone_config(slm.RANDOM) | {"model_type": kind})
    published = transformers.AutoModel.from_config(config).eval()
    published.save_pretrained(tmp_path)

    ours = slm.SlmDiscriminator(slm.backbone_config(str(tmp_path)), head_channels=4).train()
    load_tensors(ours, slm.slm_weights(str(tmp_path), ours), "the SLM")
    audio = torch.randn(2, 4000, requires_grad=True)
    verdict = ours(audio)

    layers = published(audio, output_hidden_states=True).hidden_states
    torch.testing.assert_close(verdict.features[0], torch.cat(layers, dim=2).mT)
    torch.testing.assert_close(ours(features=verdict.features[0]).scores, verdict.scores)
    assert torch.autograd.grad(generator_loss(verdict), audio)[0].any()


def test_a_model_that_is_no_speech_encoder_is_refused(tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="is a gpt2 model"):
        slm.backbone_config(str(tmp_path))


@pytest.mark.parametrize(
    ("text", "longest", "sentences"),
    [
        ('Dr. J. Lee paid 3.50. "Why?" So did I.\nYes', 99, ["Dr. J. Lee paid 3.50.", '"Why?"', "So did I.", "Yes"]),
        ("你好。再见。", 99, ["你好。", "再见。"]),
        ("A title\n\nwrapped\nline", 99, ["A title", "wrapped line"]),
        ("one two, three four five six", 16, ["one two,", "three four five", "six"]),
    ],
)
def test_text_splits_where_a_reader_would_pause(text, longest, sentences):
    assert split_sentences(text, longest) == sentences


@settings(derandomize=True, deadline=None)
@given(st.text('ab A.,!。\n"', max_size=80), st.integers(1, 30))
def test_splitting_loses_nothing(text, longest):
    sentences = split_sentences(text, longest)
    assert all(0 < len(sentence) <= longest for sentence in sentences)
    assert "".join("".join(sentences).split()) == "".join(text.split())


def test_an_untrusted_slm_config_cannot_name_code():
    foreign = {"auto_map": {"AutoModel": "missing.Model"}, "_attn_implementation": "nobody/missing-kernel"}
    config = slm.SlmDiscriminator(slm.backbone_config(slm.RANDOM) | foreign, head_channels=4).backbone.config
    assert "missing" not in f"{config.to_dict()} {config._attn_implementation}"


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("That is so funny. <laugh>", ["That is so funny. <laugh>"]),
        ("Funny! <laugh> <sigh>. Go on. [coughs] Yes.", ["Funny! <laugh> <sigh>.", "Go on. [coughs]", "Yes."]),
        ("Funny.\r\n\r\n<laugh>\r\n\r\nGo on.", ["Funny. <laugh>", "Go on."]),
        ("Funny.\n<sigh> Go on. <|SAD|>No.", ["Funny.", "<sigh> Go on.", "<|SAD|>No."]),
        ("Hi. [niamh](/niv/) is here.", ["Hi.", "[niamh](/niv/) is here."]),
        ("That is so very very funny. <laugh>", ["That is so very very", "funny. <laugh>"]),
    ],
)
def test_a_tag_is_never_a_piece_of_its_own(text, pieces):
    assert split_sentences(text, 30) == pieces
