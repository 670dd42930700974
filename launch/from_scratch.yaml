# Train a model of XTTS-v2's size from scratch. The numbers of steps are untested starting points.
family: xtts
model:
  preset: xtts-v2
data:
  train: path/to/dataset
  language: en
run_dir: checkpoints/from-scratch
deepspeed: zero2            # `dstts plan` recommends the fastest setting that fits your GPUs.
batch:
  seconds: 960              # The global batch size, in seconds of audio over all ranks.
  micro_seconds: auto       # The micro-batch size for gradient accumulation. auto picks the largest that fits.
save: {every: 2000, keep: 3}
evaluate: {recogniser: openai/whisper-small}
phases:
  - {name: codec, steps: 50000}
  - {name: pretrain, steps: 200000}
  - {name: joint, steps: 100000}
  - {name: slm_adversarial, steps: 20000}
