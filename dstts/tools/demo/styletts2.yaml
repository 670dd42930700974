# `dstts demo --family styletts2` adds run_dir, data.train and seed.
family: styletts2
model: {preset: small, dropout: 0}
deepspeed: zero2
save: {every: 1000, keep: 1}
evaluate: {recogniser: openai/whisper-tiny, digits_only: true, clips: 6, ranked_clips: 100}
phases:
  - {name: stage1, steps: 2400}
  - {name: stage1_tma, steps: 30}
  # Without the losses on audio, these two phases do not have to run the decoder.
  - {name: stage2, steps: 600, losses: {mel: 0, slm_features: 0}}
  - {name: diffusion, steps: 300, losses: {mel: 0, generator: 0, slm_features: 0}}
  - {name: slm_adversarial, steps: 10}
