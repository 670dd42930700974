# `dstts demo --family llm` adds run_dir, data.train and seed.
family: llm
model:
  preset: tiny
  decoding: {temperature: 0}
deepspeed: zero2
batch: {clips: 16}
optimizers:
  lm: {weight_decay: 0.1}
save: {every: 500, keep: 1}
# The recogniser is restricted to digits, since it otherwise mishears even espeak-ng's own recordings.
evaluate: {recogniser: openai/whisper-base, digits_only: true, clips: 6}
phases:
  - {name: train, steps: 1000}
