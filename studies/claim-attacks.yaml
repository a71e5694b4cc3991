# Accuracy under all attacks at ε = 0.1: the models of claim-orthcaps-mnist.yaml, beside a CNN with as many parameters
# and a CapsNet of an eighth of the paper's width.
# Condition: each OrthCaps variant's mean test accuracy is 99.4% or more. All share that study's recipe. Only CapsNet
# had other learning rates tried on validation, 0.002 and 0.005, and they did worse.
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
    softmax: {model: orthcaps_s, options: {preset: authors, alpha: 1}}
    capsnet: {options: {preset: authors, conv_channels: 32, primary_types: 4}}
    cnn: {options: {match: orthcaps_s, match_options: {preset: authors}}}

ablations: {}

evaluate:
  comparisons:
    attacks: {measure: attacked_accuracy, variants: orthcaps_s, baseline: cnn, margin: 0.05}
    attacks against CapsNet: {measure: attacked_accuracy, variants: orthcaps_s, baseline: capsnet, margin: 0.05}
    entmax: {measure: attacked_accuracy, variants: orthcaps_s, baseline: softmax, margin: 0.05}
  looks: [10]
  adversarial: {images: 500, epsilons: [0.05, 0.1, 0.2], steps: 20}
  only: [accuracy, adversarial, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
