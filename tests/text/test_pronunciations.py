"""Test inline pronunciations, and the detection of text that is written in phonemes."""

import pytest

from dstts.data.readers.subtitles import _without_sounds
from dstts.errors import UserError
from dstts.families.styletts2 import text as styletts2
from dstts.families.tacotron.text import Text
from dstts.text import spoken
from dstts.text.pronunciations import MARKUP, Span, for_model, is_phonemes, spoken_spans
from dstts.tools.tune.transcripts import split_transcript


def shown(text, language="en"):
    spans = spoken_spans(text, language)
    return "".join(span.text if span.phonemes is None else f"<{span.text}={span.phonemes}>" for span in spans)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ask [Siobhan](/ʃɪvˈɔn/) about 2 boats.", "Ask <Siobhan=ʃɪvˈɔn> about two boats."),
        ("We met [Niamh](/niv/) today.", "We met <Niamh=niv> today."),
        ('"[Niamh](/niv/), ([Leigh](/li/))!"', '"<Niamh=niv>, (<Leigh=li>)!"'),
        ("In [Des Moines](/də mˈYn/).", "In <Des Moines=də mˈYn>."),
        ("[Niamh](/niv/)'s, [Pat](/pæt/)’s, [Rhys](/ɹis/)'s", "<Niamh's=nivz>, <Pat’s=pæts>, <Rhys's=ɹisɪz>"),
        ("[Niamh](/niv/)'ll go, [Leigh](/li/)'d not", "<Niamh'll=nivəl> go, <Leigh'd=lid> not"),
        ("I read what I [read](/ɹɛd/), and read on.", "I read what I <read=ɹɛd>, and read on."),
        ("Dr. [Lee](/li/) has [5](/fIf/) or 5", "doctor <Lee=li> has <5=fIf> or five"),
        ("[Gogol](/'gou.gɔ:l/) [listen](/lɪs(ə)n/)", "<Gogol=ˈɡouɡɔːl> <listen=lɪsən>"),
        ("[Niamh](/nˈiv) came", "<Niamh=nˈiv> came"),
        ("[Niamh](Neev)'s [R2](ar 2) R[&](and)D", "Neev's ar two R and D"),
        ("[Siobhan](shiv-AWN) [Niamh](NEEV) [OpenAI](open-AI) [HVAC](H-vack)", "shiv-Awn Neev open-AI H-vack"),
        ("[x](/ə/)ſ", "<x=ə>ſ"),
        ("Ask nˈiv today, or /ʃɪvɔn/.", "Ask <nˈiv=nˈiv> today, or <ʃɪvɔn=ʃɪvɔn>."),
        ("A stray ˈ mark, and ˈrecord.", "A stray mark, and record."),
        ("Cæsar says that æ and ə are vowels.", "Cæsar says that æ and ə are vowels."),
    ],
)
def test_only_the_marked_word_is_phonemes(text, expected):
    assert shown(text) == expected


def test_a_word_with_phonemes_is_still_the_context_of_its_neighbours():
    assert shown("[Louis](/lˈui/) XIV ruled.") == spoken("Louis XIV ruled.", "en").replace("Louis", "<Louis=lˈui>")


@pytest.mark.parametrize(
    "target",
    ["/guide/start/", "https://a.org/b", "ch2.md", "#x", "/docs/", "/getting-started/", "/intro", "../a", "a/b",
     "mailto:a@b.org", "LICENSE", "my file.pdf", "/статья/", "/"],
)  # fmt: skip
def test_a_link_is_no_pronunciation(target):
    assert not MARKUP.search(f"See [here]({target}).")


def test_a_model_without_phonemes_takes_respellings_only():
    assert for_model("[Niamh](Neev) and [Eoin](/ˈOɪn/)", True) == "Neev and [Eoin](/ˈOɪn/)"
    assert for_model("Ask [Niamh](Neev).", False) == "Ask Neev."
    for given in ("/nˈiv/", "nˈiv"):
        with pytest.raises(UserError, match="'Niamh' is given as the phonemes /nˈiv/"):
            for_model(f"Ask [Niamh]({given}).", False)


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("həlˈO", "en", True),
        ("ðə ɹˈAn wʌz ˈOvəɹ, ænd wi wˈɔkt hˈOm.", "en", True),
        ("ɪn bˌiːɪŋ kəmpˈæɹətˌɪvli mˈɑːdɚn .", "en", True),
        ("ðə kæt sæt", "en", True),
        ("non lo sˈɔ se e dɪ lˈui .", "it", True),
        ("wˈo2 ɕˈiɑ2ŋ mˈai2", "zh", True),
        ("lə (en)wˈiːk(fr) ɛ̃", "fr", True),
        ("The vowel æ is short", "en", False),
        ("Cæsar", "en", False),
        ("larvæ", "en", False),
        ("æ", "en", False),
        ("Say həlˈO", "en", False),
        ("ask nˈiv for it", "en", False),
        ("Ask nˈiv ʃɪvˈɔn", "en", False),
        ("Hawaiˈi", "en", False),
        ("a stray ˈ mark", "en", False),
        ("mən səni sevirəm", "az", False),
        ("ɖevi la le aƒe me ɖɔ", "ee", False),
        ("me dɔ wo paa ɛnnɛ", "ak", False),
        ("það er gott veður", "is", False),
    ],
)
def test_whether_a_text_is_phonemes(text, language, expected):
    assert is_phonemes(text, language) == expected
    if language not in ("en", "it", "zh", "fr"):
        assert spoken_spans(text, language) == [Span(text)]


def test_styletts2_takes_given_phonemes_in_its_own_spelling():
    tokenizer = styletts2.Tokenizer("auto")
    assert tokenizer.phonemes("Give a [Niamh](/nˈiv/) to the [Eoin](/ˈOɪn/).", "en") == "ɡˈɪv ɐ nˈiv tə ðɪ ˈoʊɪn ."
    assert tokenizer.phonemes("Ask nˈiv today", "en") == "ˈæsk nˈiv tədˈeɪ"
    assert tokenizer.phonemes("həlˈO", "en") == "həlˈO"
    with pytest.raises(UserError, match="no token for '5' in the phonemes /nˈi5v/ of 'Niamh'"):
        tokenizer.phonemes("Ask [Niamh](/nˈi5v/).", "en")


@pytest.mark.parametrize(
    ("phonemizer", "language", "text", "symbols"),
    [
        ("espeak", "en", "Ask [Niamh](/nˈiv/) today.", "ˈæsk nˈiv tədˈeɪ."),
        ("espeak", "fr", "Près d'[Eoin](/oɛn/)", "pʁɛ doɛn"),
        ("gruut", "en", "Good [Niamh](/nˈiv/)?", "ɡʊd niv?"),
        ("none", "en", "Ask [Niamh](Neev).", "ask neev."),
    ],
)
def test_a_tacotron_takes_pronunciations(phonemizer, language, text, symbols):
    assert "".join(Text(cleaner="basic", phonemizer=phonemizer).spell(text, language)) == symbols


def test_subtitles_and_long_transcripts_keep_their_markup():
    assert _without_sounds("[door] Ask [Niamh](/niv/) or [Eoin](OH-WIN).") == "Ask [Niamh](/niv/) or [Eoin](OH-WIN)."
    texts = ["We went to [Des Moines](/də mˈYn/).", "[New York](Noo York) came next."]
    assert split_transcript(" ".join(texts), ["We went to Des Moines", "New York came next"], "en") == texts
