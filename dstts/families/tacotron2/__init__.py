"""Tacotron2 as Coqui trains it: a recurrent decoder attends to the text, and makes mels a few frames at a time."""

from dstts.families.seq2seq.family import make_family
from dstts.families.tacotron2.coqui.writing import to_coqui
from dstts.families.tacotron2.defaults import defaults
from dstts.families.tacotron2.design import DESIGN
from dstts.families.tacotron2.starter import refuse_coqui_config, starter

FAMILY = make_family(
    DESIGN, defaults=defaults, starter=starter, foreign_formats={"coqui": to_coqui}, foreign_config=refuse_coqui_config
)
