# `dstts demo` adds run_dir, data.train and seed.
family: xtts
model:
  preset: tiny
  dropout: 0
  slm: {name: facebook/wav2vec2-base-960h}
  training: {code_noise: 0.1}
deepspeed: zero2
batch: {clips: 16}
optimizers:
  gpt: {weight_decay: 0.1}
save: {every: 1000, keep: 1}
phases:
  - {name: codec, steps: 500}
  - {name: pretrain, steps: 2000}
  # A step through the SLM costs as much as twenty without it.
  - {name: joint, steps: 10, batch: {clips: 4}, lr: {gpt: 2e-5, vocoder: 2e-5, speaker_encoder: 2e-5}, schedule: constant}
  - {name: slm_adversarial, steps: 10, batch: {clips: 4}, lr: {gpt: 2e-5, vocoder: 2e-5, speaker_encoder: 2e-5}, schedule: constant}
