"""The names and widths of Coqui's Tacotron2."""

from dstts.families.renaming import Rules
from dstts.families.seq2seq.widening import Blocks
from dstts.families.tacotron2.config import WIDTHS, Settings

CONFIG, MODEL, SPEAKERS, STATISTICS = "config.json", "model.pth", "speakers.json", "scale_stats.npy"
FIXED_WIDTHS = {key: getattr(Settings(), key) for key in WIDTHS}

NAMES: Rules = {
    r"^(encoder|postnet)\.layers\.(\d+)": r"\1.convolutions.\2.convolution1d",
    r"^(encoder|postnet)\.norms\.(\d+)": r"\1.convolutions.\2.batch_normalization",
    r"^encoder_rnn": "encoder.lstm",
    r"^speakers": "speaker_embedding",
    r"prenet\.layers\.(\d+)": r"prenet.linear_layers.\1.linear_layer",
    r"prenet\.norms\.(\d+)": r"prenet.linear_layers.\1.batch_normalization",
    r"\.keys\.": ".inputs_layer.linear_layer.",
    r"\.query\.": ".query_layer.linear_layer.",
    r"\.filters\.": ".location_layer.location_conv1d.",
    r"\.location\.": ".location_layer.location_dense.linear_layer.",
    r"\.score\.": ".v.linear_layer.",
    r"\.rnn\.": ".decoder_rnn.",
    r"\.frames\.": ".linear_projection.linear_layer.",
    r"\.stop\.": ".stopnet.1.linear_layer.",
}


def blocks(settings: Settings) -> Blocks:
    half, width = settings.encoder_width // 2, settings.decoder_width
    gates, memory = [width] * 3, [half, half]  # The speaker follows the two directions.
    return {
        "encoder_rnn": ([half] * 3,),
        "*.attention_rnn.weight_ih": (gates, [settings.prenet_width, *memory]),
        "*.rnn.weight_ih": (gates, [width, *memory]),
        "*rnn": (gates,),
        "*.keys": ([], memory),
        "*.frames": ([], [width, *memory]),
        "*.stop": ([], [width]),
    }
