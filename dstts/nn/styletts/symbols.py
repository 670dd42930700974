"""Define StyleTTS2's vocabulary of phoneme symbols, which Kokoro's vocabulary is derived from."""

import string

from dstts import text as front_end
from dstts.text.phonemes import espeak_version

# Raise this when a change to the vocabulary, in the tokenizer or in dstts.text.phonemes changes any tokens.
VERSION = 2

MARKS = ';:,.!?¡¿—…"«»“”'
_IPA = (
    "ɑɐɒæɓʙβɔɕçɗɖðʤəɘɚɛɜɝɞɟʄɡɠɢʛɦɧħɥʜɨɪʝɭɬɫɮʟɱɯɰŋɳɲɴøɵɸθœɶʘɹɺɾɻʀʁɽʂʃʈʧʉʊʋⱱʌɣɤʍχʎʏʑʐʒʔʡʕʢǀǁǂǃ"
    "ˈˌːˑʼʴʰʱʲʷˠˤ˞↓↑→↗↘'\N{COMBINING VERTICAL LINE BELOW}'ᵻ"
)
# The order matches the published embedding matrix. The apostrophe occurs twice, and the later one is trained.
SYMBOLS = f"${MARKS} {string.ascii_uppercase}{string.ascii_lowercase}{_IPA}"
SYMBOL_IDS = {symbol: index for index, symbol in enumerate(SYMBOLS)}
WIDE_MARKS = str.maketrans("\u3002\u3001\uff0c\uff01\uff1f\uff1b\uff1a\u061f\u060c\u0964\u2013", ".,,!?;:?,.—")


def tokenizer_version(mode: str = "plain") -> str:
    """Return a cache key that changes whenever a text's tokens might. `mode` is StyleTTS2's `model.text`."""
    return f"{mode} {VERSION} {front_end.version()} {mode != 'phonemes' and espeak_version()}"
