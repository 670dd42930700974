# `dstts demo --family tacotron2` adds run_dir, data.train and seed.
family: tacotron2
model: {preset: small}
deepspeed: zero2
save: {every: 1000, keep: 1}
evaluate: {recogniser: openai/whisper-tiny, digits_only: true, clips: 6}
