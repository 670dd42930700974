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
# A free recogniser fails on espeak-ng's own voice, so it would say little about ours.
evaluate: {recogniser: openai/whisper-base, digits_only: true, clips: 6}
phases:
  - {name: train, steps: 1000}
