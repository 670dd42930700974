"""Time transformers' Trainer on the steps that a job file lists. torchrun runs this module once for each rank.

The settings are the fastest that were found for a CPU: SDPA, fused AdamW, an allocator that keeps freed memory, and one
sequence in each micro-batch, which needs neither padding nor an attention mask. Each step's sequences are also dealt
so that the ranks get about the same number of tokens.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from dstts.trainer.perf.memory import tune_allocator


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.step_ends: list[float] = []

    def on_step_end(self, *arguments: Any, **options: Any) -> None:
        self.step_ends.append(time.perf_counter())


def balanced(examples: list[dict[str, list[int]]], ranks: int) -> list[dict[str, list[int]]]:
    """Order a step's examples so that the rank with the longest one of a round gets the shortest one of the next."""
    by_length = sorted(examples, key=lambda example: len(example["input_ids"]))
    rounds = [by_length[start : start + ranks] for start in range(0, len(examples), ranks)]
    return [example for index, each in enumerate(rounds) for example in (each[::-1] if index % 2 else each)]


def main(path: Path) -> None:
    job = json.loads(path.read_text())
    ranks = int(os.environ["WORLD_SIZE"])
    arguments = transformers.TrainingArguments(
        path.with_name("trainer"),
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=len(job["steps"][0]) // ranks,
        max_steps=len(job["steps"]),
        train_sampling_strategy="sequential",
        optim="adamw_torch_fused",
        learning_rate=job["lr"],
        lr_scheduler_type="constant",
        adam_beta2=0.95,
        weight_decay=0.01,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        job["base"], dtype=torch.float32, attn_implementation="sdpa", use_cache=False
    )
    model.resize_token_embeddings(job["vocab_size"], mean_resizing=False)
    examples = [example for step in job["steps"] for example in balanced(step, ranks)]
    clock = Clock()
    tune_allocator(torch.device("cpu"), frugal=False)
    trainer = transformers.Trainer(model, arguments, transformers.default_data_collator, examples, callbacks=[clock])
    trainer.train()
    if arguments.process_index == 0:
        path.with_name("seconds").write_text(str(clock.step_ends[-1] - clock.step_ends[0]))
    # A rank that exits while gloo's threads are still running can abort.
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
