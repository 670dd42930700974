"""Tacotron, with CBHG modules before and after its decoder, as fatchord/WaveRNN has it."""

from functools import partial

from dstts.families.seq2seq.family import make_family
from dstts.families.single_starter import plain_starter
from dstts.families.tacotron.defaults import defaults
from dstts.families.tacotron.design import DESIGN
from dstts.families.tacotron.original import to_original

FAMILY = make_family(
    DESIGN,
    defaults=defaults,
    starter=partial(plain_starter, DESIGN.origins),
    foreign_formats={"wavernn": partial(to_original, DESIGN)},
)
