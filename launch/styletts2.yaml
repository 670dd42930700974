# Fine-tune StyleTTS2's LibriTTS model on a new voice. StyleTTS2's own config_ft.yml also works as --config.
family: styletts2
model:
  base: path/to/epochs_2nd_00020.pth
  # adversarial: {texts: path/to/OOD_texts.txt}
data:
  train: path/to/dataset
run_dir: checkpoints/my-voice
batch: {clips: 8, micro_seconds: auto}
phases:
  - {name: stage2, epochs: 10}
  - {name: diffusion, epochs: 20}
  - {name: slm_adversarial, epochs: 20}
