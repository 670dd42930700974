"""Where a WaveRNN's settings and first weights come from."""

from dstts.families.mel_models import Origins
from dstts.families.wavernn.config import PRESETS, SIZES, Settings
from dstts.families.wavernn.convert import read_model

ORIGINS = Origins("wavernn", Settings, PRESETS, SIZES, read_model)
