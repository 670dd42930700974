# `dstts demo --family xtts` adds run_dir, data.train and seed.
family: xtts
model:
  preset: tiny
  dropout: 0
  slm: {name: facebook/wav2vec2-base-960h}
  codec: {codes: 128}
  # In minutes on a CPU, HiFi-GAN does not learn to say "zero" clearly.
  vocoder: {kind: fourier, channels: 96, block_kernels: [7, 7]}
  training: {code_noise: 0.05, crop_seconds: 0.24}
deepspeed: zero2
batch: {clips: 12}
optimizers:
  gpt: {weight_decay: 0.1}
save: {every: 1000, keep: 1}
# The recogniser is restricted to digits, since it otherwise mishears even espeak-ng's own recordings.
evaluate: {recogniser: openai/whisper-tiny, digits_only: true, clips: 6, ranked_clips: 100}
phases:
  - {name: codec, steps: 700}
  - {name: pretrain, steps: 2000}
  # The SLM makes a step thirty times slower on a CPU, so the demo runs only a few steps of these two phases.
  - {name: joint, steps: 6, batch: {clips: 4}, lr: {gpt: 5e-5, vocoder: 5e-5}, schedule: {warmup: 2}}
  - {name: slm_adversarial, steps: 6, batch: {clips: 4}, lr: {gpt: 5e-5, vocoder: 5e-5}, schedule: {warmup: 2}}
