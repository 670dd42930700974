# `dstts demo --family styletts2` adds run_dir, data.train and seed.
family: styletts2
model: {preset: small, dropout: 0}
deepspeed: zero2
save: {every: 1000, keep: 1}
evaluate: {recogniser: openai/whisper-tiny, digits_only: true, clips: 6, ranked_clips: 100}
