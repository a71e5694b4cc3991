# The planned second look of claim-attacks.yaml, at OrthCaps-S against the CNN, with its settings, margin and looks.
# It trains the first five seeds again too, since their weights were not kept.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 5
    batch_size: 128
    optimiser: muon
    learning_rate: 0.015
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1, rotate: 10, scale: 0.1}
  variants:
    orthcaps_s: {options: {preset: authors}}
    cnn: {options: {match: orthcaps_s, match_options: {preset: authors}}}

ablations: {}

evaluate:
  only: [accuracy, adversarial]
  comparisons:
    attacks: {measure: attacked_accuracy, variants: orthcaps_s, baseline: cnn, margin: 0.05}
  looks: [10]
  adversarial: {images: 500, epsilons: [0.05, 0.1, 0.2], steps: 20}

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto

settled:
  - {comparison: attacks, setting: orthcaps_s, seeds: 10}
