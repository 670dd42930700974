"""Test reading a pronunciation lexicon, and finding its words in a text."""

import pytest

from dstts.errors import UserError
from dstts.text.lexicon import Lexicon
from dstts.text.pronunciations import as_written, for_model, spoken_spans

ENTRIES = {"Siobhán": "/ʃɪvˈɔn/", "New York": "Noo York", "C#": "see sharp"}
LEXICON = Lexicon.of(
    {"Niamh": "Neev", "Ai": "Eye", "US": "you ess", "sql": "sequel", "new": "noo", "New York": "Noo Yawk"}
    | {"C": "see", "C++": "see plus plus", "Dr.": "Doctor", "O'Neil": "Oh Neel", "Neil": "Neel", "don": "dawn"}
    | {"Zoë": "Zo-ee", "東京": "とうきょう", "laugh": "laff", "pause": "paws", "5": "fife", "maße": "mahsse"}
    | {"राम": "Raam", "민수": "Minsoo", "ASP.NET": "A.S.P.dot net", "wi": "why"}
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Niamh's, Niamh’s, _Niamh_-like, d'Niamh", "Neev's, Neev’s, _Neev_-like, d'Neev"),
        ("SQL, Sql and sql", "sequel, sequel and sequel"),
        ("The US told us. Us?", "The you ess told us. Us?"),
        ("NIAMH AND AI", "Neev AND Eye"),
        ("Ai studies AI with NIAMH", "Eye studies AI with Neev"),
        ("A new New\nYork, New Yorker", "A noo Noo Yawk, noo Yorker"),
        ("C++17, C and ASP.NET", "see plus plus 17, see and A.S.P.dot net"),
        ("Dr. Lee is a Dr.", "Doctor Lee is a Doctor."),
        ("Ask the Dr. She knows.", "Ask the Doctor. She knows."),
        ("O’Neil and Neil", "Oh Neel and Neel"),
        ("Zoe\u0308 in 3.5 or 5", "Zo-ee in 3.5 or fife"),
        ("私は東京でSQLを", "私はとうきょうでsequelを"),
        ("राम रामायण 민수는 민수기", "Raam रामायण Minsoo는 민수기"),
        ("Maße Masse", "mahsse Masse"),
        ("[Niamh](Nee-av) and [the Niamh page](a.md)", "Nee-av and the Neev page"),
    ],
)
def test_entries_are_found(text, expected):
    assert for_model(LEXICON.apply(text), False) == expected


@pytest.mark.parametrize(
    "text",
    [
        "niamh Niamhs don't",
        '<laugh> [laugh] [pause:5s] <break time="5 s"/>',
        "https://a.org/sql/new and [a page](/sql/new)",
        "[Niamh](/nˈiv/)",
        "wi wˈɔkt hˈOm",
    ],
)
def test_other_words_tags_and_phonemes_are_left_alone(text):
    assert LEXICON.apply(text) == text


def test_phonemes_that_look_like_a_link_stay_phonemes():
    marked = Lexicon.of({"Cocoa": "/coco/", "Van Gogh": "/vango/"}).apply("Cocoa, Van Gogh")
    assert as_written(marked) == "Cocoa, Van Gogh"
    assert [span.phonemes for span in spoken_spans(marked, "en")] == ["coco", None, "vanɡo"]


def test_the_second_lexicon_wins():
    merged = LEXICON | Lexicon.of({"niamh": "Nee-av", "us": "uss"})
    assert for_model(merged.apply("Niamh, US, us, sql"), False) == "Nee-av, you ess, uss, sequel"


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("# names\nSiobhán\t/ʃɪvˈɔn/  # Irish\n\nNew York\t\tNoo York\t\nC#\tsee sharp\nC#\tsee sharp", "utf-8"),
        ("Siobha\u0301n \t /ʃɪvˈɔn/\r\nNew\u00a0York\tNoo York\r\n\t\r\nC#\tsee sharp\r\n", "utf-16"),
        ("Siobhán /ʃɪvˈɔn/\nNew York    Noo York\nC# = see sharp\n", "utf-8-sig"),
        ('Word;Pronunciation\n"Siobhán";"/ʃɪvˈɔn/"\nNew York;Noo York\n;\nC#;see sharp\n', "utf-8"),
        ("Names\nNote,IPA,Respelling,Word\nx,/ʃɪvˈɔn/,Shivawn,Siobhán\n,,Noo York,New York\n,,see sharp,C#", "utf-8"),
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, content, encoding):
    (tmp_path / "names.tsv").write_bytes(content.encode(encoding))
    assert Lexicon.of(tmp_path / "names.tsv").entries == ENTRIES


def test_the_stored_form_is_a_lexicon_file_too(tmp_path):
    ((name, content),) = Lexicon.of(ENTRIES).as_files().items()
    (tmp_path / name).write_bytes(content)
    assert Lexicon.of(tmp_path / name).entries == Lexicon.stored_in({name: content}).entries == ENTRIES


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("New York", "has only one column"),
        ("Eoin\tOwen\tIrish", "more than two columns"),
        ("Eoin\t/ˈOɪn", "one slash at each end"),
        ("Eoin\t//", "has no pronunciation"),
        ("Eoin\t[ˈOɪn]", "Phonemes go between slashes"),
        ("/ˈOɪn/\tEoin", "where the word belongs"),
        ("Niamh\tNee-av", "'Nee-av' here, and 'Neev' in line 1"),
        (f"Eoin\t{'o' * 201}", "at most 200 characters"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, problem):
    (tmp_path / "names.tsv").write_text(f"Niamh\tNeev\n\n{line}\n", encoding="utf-8")
    with pytest.raises(UserError, match=f"names.tsv, line 3: .*{problem}"):
        Lexicon.of(tmp_path / "names.tsv")


def test_too_many_lines_are_refused(tmp_path):
    (tmp_path / "names.tsv").write_text("a\tb\n" * 1_000_001)
    with pytest.raises(UserError, match="more than 1,000,000 lines"):
        Lexicon.of(tmp_path / "names.tsv")
