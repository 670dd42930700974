"""Test the synthesis of short texts on a tiny Kokoro. `test_published.py` does so with the real weights."""

from dataclasses import replace

import pytest
import torch

from dstts.families.kokoro import text
from dstts.families.kokoro.bases import BASES
from dstts.families.kokoro.convert.voice_packs import voice_packs
from dstts.families.kokoro.export import KokoroModel
from dstts.families.kokoro.short_texts import LONG, normalising_by, phoneme_tokens, sentence_statistics
from dstts.families.kokoro.speak import KokoroSpeaker
from dstts.nn.convolution import fold_weight_norm
from tests.support import kokoro

WORD = "nˈO."


@pytest.fixture(scope="module")
def model(base):
    published = KokoroModel.of(BASES.open(str(base)))
    return replace(published, voices={"ann": published.voices["af_heart"][100:101]})


def test_a_norm_uses_the_sentences_statistics_for_a_short_text_and_its_own_for_a_long_one(model):
    network = model.network()
    style = model.voices["ann"][0]
    statistics = sentence_statistics(network, style, model.vocabulary)
    norm = network.decoder.encode.norm2
    mean, std = statistics[norm]
    acoustic = style.chunk(2)[0][None]
    gain, shift = norm.fc(acoustic)[..., None].chunk(2, dim=1)
    standardised = 3 + 2 * torch.randn(1, mean.shape[1], 20)
    x = mean + std * standardised
    plain = norm(x, acoustic)
    with normalising_by(statistics, 4):
        torch.testing.assert_close(norm(x, acoustic), standardised * (1 + gain) + shift, rtol=1e-3, atol=1e-3)
    with normalising_by(statistics, LONG):
        torch.testing.assert_close(norm(x, acoustic), plain, rtol=1e-3, atol=1e-3)
    assert norm(x, acoustic).equal(plain)


def test_a_single_style_is_normalised_like_a_sentence_and_a_stock_voice_is_not(tmp_path):
    folder = kokoro.write_base(tmp_path, {"af_heart": 3})
    stock = torch.load(folder / "voices/af_heart.pt")
    style = stock[len(WORD) - 1]
    torch.save(style.expand(510, 1, -1).clone(), folder / "voices/repeated.pt")  # as ce41aee exported a voice
    published = BASES.open(str(folder))
    speaker = KokoroSpeaker(published, torch.device("cpu"))
    network = fold_weight_norm(KokoroModel.of(published).network())

    @torch.no_grad()
    def expected():
        audio, _ = network.speak(phoneme_tokens(network, WORD, text.VOCABULARY), style[0], torch.Generator())
        return audio / audio.abs().max().clamp(min=1)

    def said(voice):
        return speaker.say(WORD, "en", speaker.voices[voice], None, torch.Generator()).audio

    torch.testing.assert_close(said("af_heart"), expected())
    with normalising_by(sentence_statistics(network, style[0], text.VOCABULARY), len(WORD)):
        torch.testing.assert_close(said("repeated"), expected())
    assert not torch.allclose(said("repeated"), said("af_heart"), atol=1e-3)


def test_a_voice_pack_has_the_trained_style_for_long_texts_and_others_for_short_ones(model):
    (pack,) = voice_packs(model).values()
    distances = (pack[:, 0] - model.voices["ann"]).norm(dim=1)
    assert pack.shape == (510, 1, 2 * model.settings.style_width)
    assert not distances[LONG - 1 :].any()
    assert (distances[3:LONG].diff() < 0).all()
