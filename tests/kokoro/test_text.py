import pytest

from dstts.errors import UserError
from dstts.families.kokoro.text import VOCABULARY, has_sound, phonemize, require_tokens, tokens_of, unknown_in


@pytest.mark.parametrize(
    ("text", "language", "phonemes"),
    [
        ("How joyful, I say: go!", "en", "hˌW ʤˈYfəl, ˌI sˈA: ɡˌO!"),
        ("Dr. Lee's (little) button...", "en", "dˈɑktəɹ lˈiz (lˈɪTᵊl) bˈʌtn…"),
        ("3.5", "en", "θɹˈi pˈYnt fˈIv"),
        ("No air.", "en-gb", "nˈQ ˈɛː."),
        ("lait, lin, weekend", "fr", "lˈɛ, lˈɛ̃, wiːkˈɛnd"),
        ("¿Mucho?", "es", "mˈuʧo?"),
        ("həlˈO  wˈɜɹld", "en", "həlˈO wˈɜɹld"),
    ],
)
def test_text_is_spelt_as_kokoro_learnt_it(text, language, phonemes):
    assert phonemize(text, language) == phonemes


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Zwölf Boxkämpfer jagen Viktor quer über den großen Deich.", "de"),
        ("Съешь же ещё этих мягких французских булок.", "ru"),
        ("Pchnąć w tę łódź jeża lub ośm skrzyń fig.", "pl"),
        ("À noite, vovô vê o ímã cair no pé do pinguim.", "pt-br"),
        ("नमस्ते, आप कैसे हैं?", "hi"),
        ("Tiếng Việt có sáu thanh.", "vi"),
    ],
)
def test_other_languages_lose_no_sound(text, language):
    phonemes = phonemize(text, language)
    assert has_sound(phonemes, VOCABULARY)
    assert unknown_in(phonemes, VOCABULARY) == []


@pytest.mark.parametrize(
    ("text", "language", "phonemes"),
    [
        ("Ask [Niamh](/nˈiv/) about the boats.", "en", "ˈæsk nˈiv əbˈWt ðə bˈOts."),
        ("to the [Ia](/ˈiə/), to [Bo](/bˈO/)'s", "en", "tə ði ˈiə, tə bˈOz"),
        ("[x](/'tʃaɪ.goʊˌbreɪ/) [y](/ˈdʒɔɪɚ ˈnaʊ/) [z](/ˈbedruːm/)", "en", "ʧˈIɡObɹˌA ʤˈYəɹ nˈW bˈɛdɹum"),
        ("[x](/ˈkæt.əʊˌheə/)", "en-gb", "kˈatQhˌɛː"),
        ("Hola [Niamh](/niv/), ¿qué?", "es", "ˈola niv, kˈe?"),
        ("私は[東京](/toːkʲoː/)へ", "ja", "βataɕi βa toːkʲoː e"),
        ("买 3 个 cat。", "cmn", "mai↓ sa→n kɤ↘ kˈæt."),
    ],
)
def test_given_phonemes_are_respelt_and_the_rest_is_read_as_usual(text, language, phonemes):
    assert phonemize(text, language) == phonemes


def test_a_given_sound_without_a_token_is_refused_with_its_word():
    require_tokens("Ask [Llew](/ˈɬɛu/).", "en", VOCABULARY)
    with pytest.raises(UserError, match=r"no token for .*ʘ.* of 'Nǃxau'"):
        require_tokens("Ask [Nǃxau](/ʘˈau/).", "en", VOCABULARY)


def test_tokens_have_the_published_ids():
    assert tokens_of("(ˈAᵊ ã)~", VOCABULARY) == [0, 12, 156, 24, 42, 16, 43, 17, 13, 0]
    assert not has_sound("ˈ…ː", VOCABULARY)
