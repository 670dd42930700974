import re

import pytest

from dstts.families.kokoro.text import VOCABULARY, phonemize, unknown_in


@pytest.mark.parametrize(
    ("text", "language", "phonemes"),
    [  # These are misaki 0.9.4's readings.
        ("I open the window.", "en", "ˌI ˈOpᵊn ðə wˈɪndO."),
        ("He gave an apple to the owl and a pear to me.", "en", "hˌi ɡˈAv ɐn ˈæpᵊl tə ði ˈWl ænd ɐ pˈɛɹ tə mˌi."),
        ("That is what I am, and I am sure that it is.", "en", "ðˈæt ɪz wˌʌt ˌI æm, ænd ˌI ɐm ʃˈʊɹ ðæt ɪt ɪz."),
        ("Come in, and sit in the chair if you can.", "en", "kˈʌm ˈɪn, ænd sˈɪt ɪn ðə ʧˈɛɹ ɪf ju kˈæn."),
        (
            "She skated, tiptoed and was texting Watson's nieces.",
            "en",
            "ʃˌi skˈATᵻd, tˈɪptˌOd ænd wʌz tˈɛkstɪŋ wˈɑtsənz nˈisᵻz.",
        ),
        ("A tea-stained Zorblat waited twenty-one hours.", "en", "ɐ tˌistˈAnd zˈɔɹblæt wˈATᵻd twˌɛntiwˈʌn ˈWəɹz."),
        ("Better water, Tom's dancing aunt said.", "en-gb", "bˈɛtə wˈɔːtə, tˈɒmz dˈɑːnsɪŋ ˈɑːnt sˈɛd."),
        ("The tourists queued for a Zorblat.", "en-gb", "ðə tˈʊəɹɪsts kjˈuːd fɔː ɐ zˈɔːblat."),
    ],
)
def test_english_is_read_as_misaki_reads_it(text, language, phonemes):
    assert phonemize(text, language) == phonemes


@pytest.mark.parametrize(
    ("phonemes", "sentences"),
    [
        ("ɹˈɛd", ["He *read it yesterday.", "Have you *read it?", "She sat down and *read.", "I *read your note."]),
        ("ɹˈid", ["*Read it aloud.", "Did Tom *read it?", "I *read every day.", "It is a good *read."]),
        ("klˈOz", ["Please *close the door.", "*Close your eyes.", "The day drew to a *close."]),
        ("klˈOs", ["That was *close.", "It was a *close call.", "Stay *close to me."]),
        ("wˈWnd", ["He *wound the rope around the post.", "The road *wound through the hills."]),
        ("wˈund", ["The *wound healed.", "Words can *wound a friend."]),
        ("lˈɛd", ["The *lead pipe burst.", "It is made of *lead.", "Open the *lead coffin."]),
        ("lˈid", ["*Lead the way.", "She took the *lead.", "They *lead with gold."]),
        ("lˈɪv", ["We *live here.", "Where do you *live?"]),
        ("lˈIv", ["The show is *live.", "They play *live music."]),
        ("wˈInd", ["*Wind the clock.", "Let us *wind down."]),
        ("wˈɪnd", ["The *wind is cold.", "Will *wind power win?"]),
        ("tˈɛɹ", ["Do not *tear it.", "There is a *tear in my shirt."]),
        ("tˈɪɹ", ["She had a *tear in her eye."]),
        (
            "bˈW",
            ["Take a *bow.", "They *bow to the king.", "With a courteous *bow.", "He stood at the *bow of the ship."],
        ),
        ("bˈO", ["He took his *bow and arrow.", "She tied a *bow."]),
        ("jˈuz", ["*Use the stairs."]),
        ("jˈus", ["It is no *use."]),
        ("jˈust", ["I *used to swim.", "He is *used to the cold."]),
        ("jˈuzd", ["It is *used to cut wood."]),
        ("ɹəkˈɔɹd", ["*Record the call."]),
        ("ɹˈɛkəɹd", ["She broke the *record."]),
        ("dəlˈɪbəɹət", ["It was a *deliberate pause."]),
        ("mˈɪnəts", ["Wait ten *minutes.", "It is a *minute's walk."]),
        ("mInˈut", ["It left a *minute trace."]),
        ("pɹədˈus", ["Cows *produce milk."]),
        ("kɹˈʊkɪd", ["The grave was *crooked."]),
        ("kɹˈʊkt", ["She *crooked her finger."]),
        ("bˈAs", ["He plays *bass."]),
        ("pˈɑlɪʃ", ["*Polish the shoes."]),
    ],
)
def test_a_heteronym_follows_its_sentence(phonemes, sentences):
    for sentence in sentences:
        position = sentence[: sentence.index("*")].count(" ")
        assert re.findall(r"\w+", phonemize(sentence.replace("*", ""), "en"))[position] == phonemes, sentence


@pytest.mark.parametrize(
    ("text", "phonemes"),
    [
        ("I AM up at 9 a.m.", "ˌI ɐm ˌʌp æt nˈIn ˌAˈɛm."),
        ("NASA's CPUs, the FBI's LED", "nˈæsəz sˌipˌijˈuz, ði ˌɛfbˌiˈIz ˌɛlˌidˈi"),
        ("A MAN WHO LED US TO GATSBY", "ɐ mˈæn hˌu lˈɛd ˌʌs tə ɡˈætsbi"),
        ("No, HE did. I'M sure.", "nˈO, hˈi dˈɪd. ˈIm ʃˈʊɹ."),
        ("J. K. Lee of the U.S. got an A. A dog won.", "ʤˈA kˈA lˈi ʌv ðə jˌuˈɛs ɡɑt ɐn ˈA. ɐ dˈɔɡ wˈʌn."),
        ("\"Don’t,\" he said. 'The dogs' bone.'", "“dˈOnt,” hi sˈɛd. “ðə dˈɔɡz bˈOn.”"),
        ("‘Yes’ -- goin' with ’em", "“jˈɛs” — ɡˈOɪn wɪð əm"),
        ("lead-free, hand-wound McFarlane's", "lɛdfɹˈi, hˌændwˈWnd məkfˈɑɹlAnz"),
        ("[Siobhan](shih-VAWN), [Niamh](NEEV), [Caoimhe](KEE-va)", "ʃˌɪvˈɔn, nˈiv, kˈivˌɑ"),
        ("TEA-STAINED SOS", "tˌistˈAnd ˌɛsˌOˈɛs"),
        ("a US-led team", "ɐ jˌuˈɛslˌɛd tˈim"),
        ("Say नमस्ते", "sˈA nəmˈʌste"),
    ],
)
def test_capitals_quotes_and_compounds_are_read_as_people_mean_them(text, phonemes):
    assert phonemize(text, "en") == phonemes


@pytest.mark.parametrize(
    "text", ["", "'", "' ' \"", "-'s ''s", "a-", "_", "x'-'y", "²", "A.'s", "'d'd", "ǅ", "s" + "'s" * 999]
)
def test_scraps_of_text_give_only_known_symbols(text):
    assert unknown_in(phonemize(text, "en"), VOCABULARY) == []


@pytest.mark.parametrize(
    ("text", "language", "phonemes"),
    [
        ("bowed, tours, drawings, prayers, eighth", "en", "bˈWd, tˈʊɹz, dɹˈɔɪŋz, pɹˈɛɹz, ˈAtθ"),
        ("bowed, denied, graves, labourers", "en-gb", "bˈWd, dɪnˈId, ɡɹˈAvz, lˈAbəɹəz"),
    ],
)
def test_a_name_or_a_wrong_entry_does_not_hide_a_common_word(text, language, phonemes):
    assert phonemize(text, language) == phonemes
