# Adapters on Orpheus 3B, with its weights shared out among the GPUs. Its codec needs `pip install snac`.
family: llm
model:
  base: canopylabs/orpheus-3b-0.1-ft
  lora: {rank: 16}
data:
  train: path/to/dataset
run_dir: checkpoints/orpheus
deepspeed: zero3
activation_checkpointing: true
evaluate: {recogniser: openai/whisper-small}
phases:
  - {name: train, epochs: 3}
