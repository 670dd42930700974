"""Where a WaveRNN's settings and first weights come from."""

from dstts.families.single_network import Origins
from dstts.families.wavernn.original import read_model
from dstts.families.wavernn.settings import PRESETS, SIZES, Settings

ORIGINS = Origins("wavernn", Settings, PRESETS, SIZES, read_model)
