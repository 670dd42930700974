import shutil
import tempfile

from TTS.tts.configs.xtts_config import XttsConfig
from TTS.tts.layers.xtts.dvae import DiscreteVAE
from TTS.tts.models.xtts import Xtts


def build_codec(codes):
    sizes = {"channels": 80, "num_tokens": codes, "codebook_dim": 512, "hidden_dim": 512, "kernel_size": 3}
    form = {"positional_dims": 1, "num_layers": 2, "num_resnet_blocks": 3, "use_transposed_convs": False}
    return DiscreteVAE(**sizes, **form, normalization=None).eval()


def load(folder):
    """Load an XTTS model strictly, from a copy of its folder, since Coqui rewrites a model.pth that holds objects."""
    config = XttsConfig()
    config.load_json(str(folder / "config.json"))
    model = Xtts(config)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copy(folder / "model.pth", scratch)
        model.load_checkpoint(config, folder, copy, strict=True)
    model.eval()
    return model
