"""Test how a text is split into pieces and pauses."""

import pytest

from dstts import UserError
from dstts.synthesis.script import LONGEST_SPOKEN, ScriptWriter
from dstts.text import spoken
from dstts.text.lexicon import Lexicon
from dstts.text.pauses import CLAUSE, HEADING, LINE, PARAGRAPH, SECTION, SENTENCE, Pause
from dstts.text.pronunciations import for_model

WRAPPED = """\
    The lamp had burnt low by the time that we came back from the harbour to
London, and nobody in the whole house had thought of leaving a note for Mr.
Lee. He found the supper cold, the fire out and the cat asleep in his chair.
Then he sat down."""
LONG = "It rained, " + "and it rained, " * 8 + "and it rained."


def script(text, language="en", lexicon=None, **options):
    items = ScriptWriter(language, Lexicon.of(lexicon), **{"longest_written": 250} | options).script(text)
    inner = [item for index, item in enumerate(items) if 0 < index < len(items) - 1 or getattr(item, "tagged", True)]
    return [for_model(item, True) if isinstance(item, str) else item for item in inner]


def tagged(seconds):
    return Pause(seconds, tagged=True)


def test_the_pauses_grow_with_the_structure():
    assert CLAUSE < SENTENCE < LINE < PARAGRAPH < HEADING < SECTION
    assert PARAGRAPH.seconds < 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Shopping\n- milk\n- eggs\n\nGo.", ["Shopping", HEADING, "milk", LINE, "eggs", PARAGRAPH, "Go."]),
        ("Title\n=====\nOne. Two.\n## Next", ["Title", HEADING, "One.", SENTENCE, "Two.", SECTION, "Next"]),
        ("1. Open the lid\n2) Pour\n3. Wait", ["1. Open the lid", PARAGRAPH, "2. Pour", PARAGRAPH, "3. Wait"]),
        ("Do this:\n7. Open\n8. Pour", ["Do this:", LINE, "7. Open", LINE, "8. Pour"]),
        ("- fruit\n  - pears\n- bread", ["fruit", LINE, "pears", LINE, "bread"]),
        ("Buy:\n• one\n• two", ["Buy:", PARAGRAPH, "one", LINE, "two"]),
        ("•\tMilk\r\no\tSkimmed", ["Milk", LINE, "Skimmed"]),
        ("1.\tFirst\r\na.\tSub one\r\nb.\tSub two", ["1. First", LINE, "a. Sub one", LINE, "b. Sub two"]),
        ("One.\n\n• • •\n\nTwo.", ["One.", SECTION, "Two."]),
        ("a) one\nb) two", ["a) one", LINE, "b) two"]),
        ("42.", ["42."]),
        ("> Quoted.\n\n| a | b |\n|---|---|\n| 1 | 2 |", ["Quoted.", PARAGRAPH, "a, b", LINE, "1, 2"]),
        ("Run:\n```sh\nmake test\n```", ["Run:", PARAGRAPH, "make test"]),
        ("One.\n\n* * *\n\nTwo.\n\n~\n\nThree.", ["One.", SECTION, "Two.", SECTION, "Three."]),
        ("<h1>Title</h1><p>One<br>two</p><!-- note -->", ["Title", HEADING, "One", LINE, "two"]),
        ("[Ann]: Hello\n\n[docs]: https://example.org", ["[Ann]: Hello"]),
        ("CHAPTER 4.\nThe Storm\n\nIt rained.", ["CHAPTER 4.", HEADING, "The Storm", HEADING, "It rained."]),
        ("End.\n\nXIV\n\nIt rained.", ["End.", SECTION, "14", HEADING, "It rained."]),
        ("# I. The Storm\nI ran.", ["1. The Storm", HEADING, "I ran."]),
        ("# I. M. Pei\nHe built.", ["I. M. Pei", HEADING, "He built."]),
        ("i. one\nii. two", ["1. one", LINE, "2. two"]),
        ("I", ["I"]),
        (
            "   The wind came over the hills at night,\n   Rattling every pane.",
            ["The wind came over the hills at night,", LINE, "Rattling every pane."],
        ),
        (f"{LONG}\nNo.\n{LONG}", [LONG, PARAGRAPH, "No.", PARAGRAPH, LONG]),
        ("Funny.\n\n<laugh>\n\nGo on.", ["Funny. <laugh>", PARAGRAPH, "Go on."]),
        ("Funny. <laugh> Go on.", ["Funny. <laugh>", SENTENCE, "Go on."]),
    ],
)
def test_structure_gives_the_pauses(text, expected):
    assert script(text) == expected


def test_wrapped_and_indented_prose_reads_like_one_line():
    assert script(WRAPPED) == script(" ".join(WRAPPED.split()))
    assert script(WRAPPED)[1::2] == [SENTENCE, SENTENCE]


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", '"Are you coming?" asked Dr. Lee.', ['"Are you coming?" asked Dr. Lee.']),
        ("en", "“No!” Mrs. Lee said. “Why?” Rain fell.", [
            "“No!”", CLAUSE, "Mrs. Lee said.", SENTENCE, "“Why?”", SENTENCE, "Rain fell."
        ]),
        ("de", "„Kommst du?“, fragte er. „Nein.“ Sie ging.", [
            "„Kommst du?“, fragte er.", SENTENCE, "„Nein.“", SENTENCE, "Sie ging."
        ]),
        ("fr", "« Tu viens ? » demanda-t-il.", ["« Tu viens ? »", CLAUSE, "demanda-t-il."]),
        ("ru", "— Ты идёшь? — спросил он.", ["— Ты идёшь?", CLAUSE, "— спросил он."]),
        ("ja", "「来ますか？」と聞いた。はい。", ["「来ますか？」と聞いた。", SENTENCE, "はい。"]),
    ],
)  # fmt: skip
def test_a_quotation_stays_close_to_its_attribution(language, text, expected):
    assert script(text, language) == expected


@pytest.mark.parametrize(
    ("tag", "seconds"),
    [
        ("[pause:1.5s]", 1.5),
        ("[Pause: 250 ms]", 0.25),
        ("[pause 0,5s]", 0.5),
        ("[pause:0s]", 0),
        ("[pause:1s] [pause:2s]", 3),
        ("\n\n[pause:0.1s]\n\n", 0.1),
        ('<break time="2s"/>', 2),
        ("<break time=“500ms” />", 0.5),
        ("<break\ntime='1s'></break>", 1),
        ('<break strength="strong"/>', PARAGRAPH.seconds),
        ("<break/>", SENTENCE.seconds),
    ],
)
def test_a_tag_replaces_the_pause(tag, seconds):
    assert script(f"<speak>In. {tag} Out.</speak>") == ["In.", tagged(seconds), "Out."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[pause:500]", "needs a length in s or ms"),
        ("[pause:-1s]", "needs a length"),
        ('<break duration="1s"/>', "needs a length"),
        ("[pause:61s]", "longer than 60 s"),
        ('<prosody rate="slow">Hi</prosody>', "<prosody> is not supported"),
        (">" * 101 + " deep", "more than 100 levels"),
    ],
)
def test_what_cannot_be_followed_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        script(text)


def test_a_pronunciation_is_never_cut_and_counts_as_its_word():
    markup = "[St. Ives](/sᵊnt. ˈIvz/)"
    assert script(f"We saw {markup} today.", longest_written=10)[::2] == ["We saw", markup, "today."]
    assert script(f"We saw {markup}. It rained.", longest_written=16)[::2] == [f"We saw {markup}.", "It rained."]
    assert script("Ask Cdr. Lee.", lexicon={"Cdr.": "Commander"}) == ["Ask Commander Lee."]


@pytest.mark.parametrize("text", ["7" * 4096, "777,777,777 " * 300, "$7.77 " * 300, "7" * 255])
def test_a_piece_is_bounded_by_its_spoken_length_and_loses_no_digit(text):
    readings = [spoken(piece, "en") for piece in script(text)[::2]]
    assert max(map(len, readings)) <= LONGEST_SPOKEN
    assert " ".join(readings).split() == spoken(text, "en").split()


def test_text_without_spaces_is_bounded_by_its_syllables():
    assert script("あ" * 240, "ja")[::2] == ["あ" * 100, "あ" * 100, "あ" * 40]


def test_only_a_documents_markdown_is_removed_for_a_model_that_takes_text_as_written():
    assert script("*Very* [good](https://example.org).", is_document=True) == ["Very good."]
    assert script("*laughs* Good.") == ["*laughs* Good."]
