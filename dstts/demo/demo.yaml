# `dstts demo` adds run_dir, data.train and seed.
family: xtts
model:
  preset: tiny
  dropout: 0
  slm: {name: facebook/wav2vec2-base-960h}
  training: {code_noise: 0.05}
deepspeed: zero2
batch: {clips: 12}
optimizers:
  gpt: {weight_decay: 0.1}
save: {every: 1000, keep: 1}
phases:
  - {name: codec, steps: 500}
  - {name: pretrain, steps: 2000}
  # On a CPU, the SLM makes a clip cost thirty times as much, so these phases are only long enough to show them.
  - {name: joint, steps: 6, batch: {clips: 4}, lr: {gpt: 5e-5, vocoder: 5e-5}, schedule: {warmup: 2}}
  - {name: slm_adversarial, steps: 6, batch: {clips: 4}, lr: {gpt: 5e-5, vocoder: 5e-5}, schedule: {warmup: 2}}
