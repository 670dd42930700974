"""Time training steps of Coqui's Tacotron2 or fatchord's WaveRNN: recurrent_originals.py FAMILY BATCH.pt CHECKOUT

recurrent.py runs this script in Coqui's Python environment. For each line of its input, the script takes one training
step and prints the seconds that the step took.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

import numpy as np
import torch

Step = Callable[[], None]


def measure(step: Step, name: str, profile: bool) -> float:
    """Run one training step, and return its CPU time in seconds."""
    if profile:
        with torch.profiler.profile() as profiler:
            seconds = measure(step, name, profile=False)
        operators = sorted(profiler.key_averages(), key=lambda each: -each.self_cpu_time_total)
        total = sum(each.self_cpu_time_total for each in operators)
        fractions = (
            f"{each.key} {each.self_cpu_time_total / total:.0%} ({each.count} calls)" for each in operators[:10]
        )
        print(f"{name}: {', '.join(fractions)}", file=sys.stderr)
        return seconds
    started = time.process_time()
    step()
    return time.process_time() - started


def training_step(model: Any, optimizer: Any, clip_norm: float, loss: Callable[[], torch.Tensor]) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()

    return step


def tacotron2(batch: dict[str, Any], checkout: str) -> Step:
    """Return a training step of Coqui's Tacotron2, with the settings of Coqui's LJSpeech recipe."""
    from TTS.tts.configs.tacotron2_config import Tacotron2Config
    from TTS.tts.models.tacotron2 import Tacotron2

    torch.nn.functional.dropout = lambda x, *_, **__: x  # type: ignore[assignment]
    model = Tacotron2(Tacotron2Config(r=6, double_decoder_consistency=True))
    reduction = batch.pop("reduction")
    model.config.r = reduction
    model.decoder.set_r(reduction)
    order = batch["text_lengths"].argsort(descending=True)  # Coqui's data loader sorts the clips like this.
    batch = {key: tensor[order] for key, tensor in batch.items()}
    steps = -(-batch["mel_lengths"] // reduction)
    stops = (torch.arange(int(steps.max())) >= steps[:, None] - 1).float()
    batch |= {"text_input": batch["tokens"], "mel_input": batch["mels"], "speaker_ids": None, "d_vectors": None}
    batch |= {"stop_targets": stops, "stop_target_lengths": steps}
    optimizer = torch.optim.RAdam(model.parameters(), 1e-4, (0.9, 0.998), 1e-8, 1e-6)
    criterion = model.get_criterion()
    return training_step(model, optimizer, 5, lambda: model.train_step(batch, criterion)[1]["loss"])


def wavernn(batch: dict[str, Any], checkout: str) -> Step:
    """Return a training step of fatchord's WaveRNN, with the settings of that repository's hparams.py."""
    sys.path.insert(0, checkout)
    vars(np)["cumproduct"] = np.cumprod  # NumPy 2 has removed this alias.
    network = import_module("models.fatchord_version").WaveRNN
    model = network(512, 512, 9, 2, (5, 5, 11), 80, 128, 128, 10, 275, 22050, "MOL")
    nll = import_module("utils.distribution").discretized_mix_logistic_loss
    audio = 2 * batch["labels"] / (2**16 - 1) - 1
    mels = batch["mels"].mT.contiguous()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    return training_step(model, optimizer, 4, lambda: nll(model(audio[:, :-1], mels), audio[:, 1:, None]))


def main() -> None:
    (family, batch, checkout) = sys.argv[1:]
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        step = {"tacotron2": tacotron2, "wavernn": wavernn}[family](torch.load(batch), checkout)
        for line in sys.stdin:
            print(measure(step, "original", json.loads(line)), file=answers, flush=True)


if __name__ == "__main__":
    main()
