# Fine-tune Orpheus 3B with LoRA on GPUs with 24 GB. For smaller GPUs, `dstts plan` recommends other settings.
# Orpheus's codec needs `pip install snac`.
family: llm
model:
  base: canopylabs/orpheus-3b-0.1-ft
  lora: {rank: 16}
data:
  train: path/to/dataset
run_dir: checkpoints/orpheus
evaluate: {recogniser: openai/whisper-small}
phases:
  - {name: train, epochs: 3}
