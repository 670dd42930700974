# Fine-tune Kokoro-82M on a few minutes of one voice. `dstts init` scales the batch and the steps to a larger dataset.
family: kokoro
model:
  base: hexgrad/Kokoro-82M  # onnx-community/Kokoro-82M-v1.0-ONNX, a folder or an export works too.
data:
  train: path/to/dataset
run_dir: checkpoints/my-voice
batch: {clips: 2}
phases:
  - {name: voice, steps: 30}
  - {name: tune, steps: 90}
