"""What XTTS can be trained on, for `dstts check` to show."""

from dstts.api.family import Assets
from dstts.config.schema import Config
from dstts.errors import some
from dstts.families._old import Limits
from dstts.families.xtts.base import TOKENIZER
from dstts.families.xtts.data import SHORTEST_CLIP, grown_settings
from dstts.families.xtts.networks.rows import EXTRA_CODE_POSITIONS, EXTRA_TEXT_POSITIONS
from dstts.families.xtts.text import TextTokenizer


def limits(config: Config, assets: Assets) -> Limits:
    settings, tokenizer = grown_settings(config.model, assets), TextTokenizer(assets[TOKENIZER].decode())
    rate = settings.mel.sample_rate
    longest = (settings.gpt.code_positions - EXTRA_CODE_POSITIONS) * settings.samples_per_code / rate
    described = {
        "length": f"{SHORTEST_CLIP} to {longest:.1f} s",
        "text": f"at most {settings.gpt.text_positions - EXTRA_TEXT_POSITIONS - 1} tokens",
        "sample rate": f"{rate} Hz",
        "languages": some(tokenizer.languages, 30),
    }
    return Limits(rate, described, lambda clip: tokenizer.unknown(clip.text, clip.language))
