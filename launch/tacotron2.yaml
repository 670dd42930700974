# Coqui's LJSpeech recipe for Tacotron2, from scratch. These are its default phases.
family: tacotron2
model:
  preset: ljspeech
  text: {phonemizer: espeak}  # or gruut; none reads the letters
data:
  train: path/to/dataset
  language: en
run_dir: checkpoints/my-voice
phases:
  - {name: train, reduction: 6, steps: 10000, batch: {clips: 64}}
  - {name: train, reduction: 4, steps: 40000, batch: {clips: 32}}
  - {name: train, reduction: 3, steps: 50000, batch: {clips: 32}}
  - {name: train, reduction: 2, steps: 300000, batch: {clips: 32}}
