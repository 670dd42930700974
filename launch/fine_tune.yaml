# Fine-tune an earlier export on a new voice. Only the GPT trains.
family: xtts
model:
  base: path/to/export
data:
  train: path/to/dataset
  language: en
run_dir: checkpoints/my-voice
deepspeed: zero2
batch: {seconds: 240, micro_seconds: 30}
phases:
  - {name: pretrain, epochs: 10}
  # To adapt the vocoder as well:
  # - {name: joint, steps: 1000}
  # - {name: slm_adversarial, steps: 500}
