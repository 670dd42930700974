# Fine-tune XTTS-v2's GPT with LoRA. `dstts export` merges the adapters into the weights.
family: xtts
model:
  base: coqui/XTTS-v2
  lora: {rank: 16}
data:
  train: path/to/dataset
run_dir: checkpoints/lora
batch: {seconds: 60, micro_seconds: auto}
evaluate: {recogniser: openai/whisper-small}
phases:
  - {name: pretrain, epochs: 10}
