# Entmax, orthogonal weights and resistance to attacks, in the authors' OrthCaps-S on MNIST. CapsNet has its own paper's
# optimiser. The paper's training settings are not known. The optimiser, rate, decay, batch and epochs are those of its
# first author's later code. The schedule and the augmentation are ours. Sized for a GPU.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 300
    batch_size: 128
    optimiser: adamw
    learning_rate: 0.0025
    weight_decay: 0.0005
    augment: {shift: 2}
  variants:
    orthcaps_s: {options: {preset: authors}}
    softmax: {model: orthcaps_s, options: {preset: authors, alpha: 1}}
    free weights: {model: orthcaps_s, options: {preset: authors, orthogonal: false}}
    capsnet:
      recipe: {optimiser: adam, schedule: exponential, learning_rate: 0.001, weight_decay: 0}
    cnn: {options: {match: orthcaps_s, match_options: {preset: authors}}}

ablations: {}

evaluate:
  comparisons:
    entmax: {variants: orthcaps_s, baseline: softmax, margin: 0.001}
    orthogonal: {variants: orthcaps_s, baseline: free weights, margin: 0.001}
    attacks: {measure: attacked_accuracy, variants: orthcaps_s, baseline: cnn, margin: 0.05}
    attacks against CapsNet: {measure: attacked_accuracy, variants: orthcaps_s, baseline: capsnet, margin: 0.05}
  looks: [10, 20]
  adversarial: {images: 10000, epsilons: [0.05, 0.1, 0.2], steps: 100}
  redundancy: {images: 1000}
  only: [accuracy, adversarial, cost, redundancy]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
