"""Tacotron, with CBHG modules before and after its decoder, as fatchord/WaveRNN has it."""

from collections.abc import Sequence
from functools import partial

from dstts.api.family import InitOptions
from dstts.data.clips import Clip
from dstts.families.fatchord.starter import hparams_starter
from dstts.families.seq2seq.family import make_family
from dstts.families.single_starter import plain_starter
from dstts.families.tacotron.convert import config_of, to_original
from dstts.families.tacotron.defaults import GRADUAL, defaults
from dstts.families.tacotron.design import DESIGN


def _starter(options: InitOptions, clips: Sequence[Clip]) -> str:
    if options.base_is_script:
        return hparams_starter(DESIGN.origins, config_of, options, clips)
    return plain_starter(DESIGN.origins, GRADUAL, options, clips)


FAMILY = make_family(
    DESIGN,
    defaults=defaults,
    starter=_starter,
    foreign_formats={"wavernn": partial(to_original, DESIGN)},
)
