import pytest

from dstts.families.kokoro.text import VOCABULARY, has_sound, phonemize, tokens_of, unknown_in


@pytest.mark.parametrize(
    ("text", "language", "phonemes"),
    [
        ("How joyful, I say: go!", "en", "hˌW ʤˈYfᵊl, I sˈA: ɡˈO!"),
        ("Dr. Lee's (little) button...", "en", "dˈɑktəɹ lˈiz (lˈɪTᵊl) bˈʌtᵊn…"),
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


def test_tokens_have_the_published_ids():
    assert tokens_of("(ˈAᵊ ã)~", VOCABULARY) == [0, 12, 156, 24, 42, 16, 43, 17, 13, 0]
    assert not has_sound("ˈ…ː", VOCABULARY)
