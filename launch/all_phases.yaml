# Fine-tune XTTS-v2 in three phases: the GPT alone, the GPT and the vocoder together, and then with the SLM discriminator.
# New discriminators train alone for 100 steps before their losses affect the model.
family: xtts
model:
  base: coqui/XTTS-v2
data:
  train: path/to/dataset
run_dir: checkpoints/all-phases
batch: {seconds: 240, micro_seconds: auto}
evaluate: {recogniser: openai/whisper-small}
phases:
  - {name: pretrain, epochs: 10}
  - {name: joint, steps: 1000}
  - {name: slm_adversarial, steps: 500}
