# Train a tiny XTTS through all four phases, to test a setup in a few minutes on a CPU.
family: xtts
model:
  preset: tiny
data:
  train: path/to/dataset
run_dir: checkpoints/tiny
deepspeed: zero2
batch: {clips: 8}
phases:
  - {name: codec, steps: 200}
  - {name: pretrain, steps: 200}
  - {name: joint, steps: 40}
  - {name: slm_adversarial, steps: 40}
