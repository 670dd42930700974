# Fine-tune XTTS-v2's GPT on a new voice, as Coqui's recipe does. `dstts init` writes such a config for your data.
family: xtts
model:
  base: coqui/XTTS-v2       # A folder, a best_model.pth or an export works too. Coqui's weights are non-commercial.
data:
  train: path/to/dataset
  language: en
run_dir: checkpoints/my-voice
batch: {seconds: 60, micro_seconds: auto}
evaluate: {recogniser: openai/whisper-small}
phases:
  - {name: pretrain, epochs: 10}
