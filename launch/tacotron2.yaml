# Train Tacotron2 from scratch with Coqui's LJSpeech recipe. The phases below are the defaults.
family: tacotron2
model:
  preset: ljspeech
  text: {phonemizer: espeak}  # The alternatives are gruut, and none for reading characters.
data:
  train: path/to/dataset
  language: en
run_dir: checkpoints/my-voice
phases:
  - {name: train, reduction: 6, steps: 10000, batch: {clips: 64}}
  - {name: train, reduction: 4, steps: 40000, batch: {clips: 32}}
  - {name: train, reduction: 3, steps: 50000, batch: {clips: 32}}
  - {name: train, reduction: 2, steps: 300000, batch: {clips: 32}}
