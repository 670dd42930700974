"""Whether the model can read a text. Normalising a million takes minutes, so the verdicts are cached."""

from dstts.config.schema import Config
from dstts.data.text_memo import TextMemo
from dstts.errors import some
from dstts.families.xtts.normalisation import language_tag
from dstts.families.xtts.text import TextTokenizer


class TextCheck:
    def __init__(self, config: Config, tokenizer: TextTokenizer, most_tokens: int) -> None:
        self._tokenizer, self._most_tokens = tokenizer, most_tokens
        self._verdicts = TextMemo(config, "verdicts", f"{tokenizer.version} {most_tokens}", self._verdict)

    def __call__(self, text: str, language: str) -> str | None:
        """Why the model cannot use the text."""
        return self._verdicts(text, language) or None

    def _verdict(self, text: str, language: str) -> str:
        tokenizer, most = self._tokenizer, self._most_tokens
        if language_tag(language) not in tokenizer.languages:
            return f"the model has no tag for its language, {language}."
        normalised = tokenizer.read(text, language)
        if unknown := tokenizer.lacks(normalised):
            return f"the model has no token for {some([repr(character) for character in unknown])}."
        # A character is at most one token, so most texts need not be encoded here, on one rank.
        if 0 < len(normalised) < most or 1 < (tokens := len(tokenizer.encode(text, language))) <= most:
            return ""
        return f"its text has {tokens - 1} tokens, and the model takes 1 to {most - 1}."
