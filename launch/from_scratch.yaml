# XTTS-v2's size from scratch. The lengths and rates are starting points: no run of this length has been made.
family: xtts
model:
  preset: xtts-v2
data:
  train: path/to/dataset
  language: en
run_dir: checkpoints/from-scratch
deepspeed: zero2            # `dstts plan` names the fastest setting that fits your GPUs
batch:
  seconds: 960              # audio per optimizer step, over all ranks together
  micro_seconds: auto       # the most in one forward pass on one rank; auto is what fits
save: {every: 2000, keep: 3}
evaluate: {recogniser: openai/whisper-small}
phases:
  - {name: codec, steps: 50000}
  - {name: pretrain, steps: 200000}
  - {name: joint, steps: 100000}
  - {name: slm_adversarial, steps: 20000}
