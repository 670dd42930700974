"""Test that the output of `spoken` changes only with its version number, which is part of the caches' keys."""

from importlib import metadata

import xxhash

from dstts import text
from dstts.text.english import PLAIN, Wording
from dstts.text.languages import SPOKEN_LANGUAGES

# A digest of all readings, by version. Add a line for a new version, and change none.
DIGESTS = {1: "df450850db7f33ec", 2: "8e7b9f06da45e9cf"}
SENTENCES = (
    "0, 7, 21, 105, -3, 007, 1001, 12 500, 1,200.50, 1.200,50, 1,00,000, 3.05, 2,125, .5 and 1234567890123456.",
    "$1, $1,200.50, £20, 18,40 €, ¥300, ₹5, R$25, 7 ₽, CHF 9, $2.5 million, 3 Millionen € and £4bn.",
    "On 2021-06-05, 05/06/2021 or 05.06.2021, at 10:00, 9:05 a.m., 5pm, 1:05 Uhr, 10h45 or 23:59:30.",
    "In 1455, the 1960s, 2005 and May 3; 1455 people; 10-12; 555-0142; version 1.2.3; mp3; COVID-19; No. 5.",
    "The 1st, 22nd, 3º, 4ª, 1er, 2e, 5-й, am 5. Mai, der 7. mal, 3'üncü, 2번째, il 3° piano, 2½, 3/4.",
    "1 kg, 2 km, 5 km/h, 21%, 30°C, 70 °F, 45°, 16 GB, 2 * 3, a & b @ c # d + e = f.",
    "<b>Salt</b>&nbsp;&amp; <laugh> **very** _good_ 👍🏽, see [this](https://example.org), ١٢, Baker St. here.",
    "Henry VIII, Louis XIV., Chapter IV, Ⅳ, XIXe siècle, siglo XX, XX wiek, Пётр I, Part I, the part I played.",
    "St. John St. Then--no - well . . . STOP IT,[1] 2s. 6d., Jan. 5, a_b@example.org, https://example.org/a-b.",
    "2021年6月5日10:30, 2个, 200元, 13812345678, 1/3, 50%, 3.14, 20005.",
)
WORDINGS = (PLAIN, Wording(True, True, ", ", True, "misess", " "))


def readings():
    for language in (*SPOKEN_LANGUAGES, "en-gb", "ja", "fi", "sw"):
        known = SPOKEN_LANGUAGES.get(language)
        abbreviations = ". ".join([*known.titles, *known.phrases, ""]) if known else ""
        for sentence in (*SENTENCES, abbreviations, " ; ".join(map(str, range(100)))):
            for wording in WORDINGS if language == "en" else [PLAIN]:
                yield text.spoken(sentence, language, wording)


def test_a_changed_reading_needs_a_new_version():
    digest = xxhash.xxh3_64_hexdigest("\n".join(readings()).encode())
    assert DIGESTS.get(text.VERSION) == digest, "Raise dstts.text.VERSION, and add this digest under it."


def test_the_key_follows_the_version_and_the_libraries(monkeypatch):
    key = text.version.__wrapped__
    installed = metadata.version
    keys = {key()}
    monkeypatch.setattr(text, "VERSION", text.VERSION + 1)
    keys.add(key())
    for library in ("num2words", "babel"):
        monkeypatch.setattr(metadata, "version", lambda name, new=library: "99" if name == new else installed(name))
        keys.add(key())
    assert len(keys) == 4
