"""Test the removal of inline Markdown, as books and language models write it."""

import pytest

from dstts.text.markup import without_decoration, without_markdown

PLAIN = {
    '"_Never_," she said, "**ever**!"': '"Never," she said, "ever!"',
    "***Both***, the _Times_'s ~~old~~ (__new__) page": "Both, the Times's old (new) page",
    "_Some_body, or any_body_?": "Somebody, or anybody?",
    "_It began here.": "It began here.",
    "Run `make test` or ``ls``.": "Run make test or ls.",
    r"It is \$5\. Really\!": "It is $5. Really!",
    'See [the **guide**](docs/guide.md "The guide") and [this](<a b.md>).': "See the guide and this.",
    "[Mercury](https://en.wikipedia.org/wiki/Mercury_(planet)) is hot.": "Mercury is hot.",
    "![A red fox](fox.png)![](data:image/png;base64,AAAA)": "A red fox",
    "[![Build](b.svg)](https://example.org)": "Build",
    "See [the manual][1] or [Python][].": "See the manual or Python.",
    "Go to <https://example.org/a_b> or <me@example.org>.": "Go to https://example.org/a_b or me@example.org.",
    "He left.[1] She[^why] stayed [2][3], alone.[A] So.¹ Yes†.[4, 5]": "He left. She stayed, alone. So. Yes.",
    "[^1]: A note.": " A note.",
}


@pytest.mark.parametrize("text", PLAIN)
def test_inline_markdown_is_removed(text):
    assert without_markdown(text) == PLAIN[text]
    assert without_decoration(text) == PLAIN[text]


@pytest.mark.parametrize(
    "text",
    [
        "Ask [Niamh](/niv/) or [Siobhan](Shiv-awn) 👍",
        "<laugh> <|SAD|> <custom_token_1> [laughs][sighs] [pause:1.5s]",
        "Choose [1] for sales, or press [2].",
        "The list [1, 2, 3], items[0], the year [1066] and [T]he rest",
        r"snake_case_name, 2*3, a * b, 5 m² and C:\Users",
    ],
)
def test_what_only_looks_like_markdown_stays(text):
    assert without_markdown(text) == text


def test_subtitles_show_the_written_word_and_whole_addresses():
    written = "**[Niamh](/niv/)** is at a_b@example.org 👍.\n[1]: https://example.org"
    assert without_decoration(written) == "Niamh is at a_b@example.org.\n"
