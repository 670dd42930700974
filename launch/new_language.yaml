# Teach XTTS-v2 Swahili. A quarter of the clips are English, so that the model does not forget English.
# To export for Coqui's code: dstts export checkpoints/swahili --out swahili --format coqui --language-as sw=cs
family: xtts
model:
  base: coqui/XTTS-v2
  new_tokens: 500
data:
  train:
    - {path: path/to/swahili, language: sw, weight: 3}
    - {path: path/to/english, language: en, weight: 1}
run_dir: checkpoints/swahili
batch: {seconds: 480, micro_seconds: auto}
evaluate: {recogniser: openai/whisper-small}
phases:
  - {name: pretrain, epochs: 20, lr: {gpt: 2e-5}, schedule: {kind: cosine, warmup: 200, floor: 0.1}}
