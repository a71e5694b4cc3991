# Pruning on all of CIFAR-10, in the first author's reading: rectified primary capsules, compared as whole maps. The
# other layers are ours, as the preset authors-cifar10 takes about seven times as long on a CPU.
# Condition: every variant's mean test accuracy is 82% or more.
# θ=0.7 trained first, and removed almost nothing on validation, which left a random control nothing to match. So θ=0.5
# was added before any test score was seen. It is the highest tenth that removed over 5% of those models' maps.
# Random pruning removes the 3% that θ=0.5 removed on validation, as a mean over the epochs. At test time this removes
# none of the eight maps, where θ=0.5 removes about 1%.
data:
  name: cifar10
  path: data
  val_fraction: 0.05

task:
  name: plain

maps: &model {preset: cifar10, primary_activation: relu, primary_batch_norm: false, prune_scope: map}

train:
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 8
    batch_size: 128
    optimiser: muon
    learning_rate: 0.012
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 2, flip: true}
  variants:
    θ=0.7: {model: orthcaps_s, options: *model}
    θ=0.9: {model: orthcaps_s, options: {<<: *model, prune_threshold: 0.9}}
    θ=0.5: {model: orthcaps_s, options: {<<: *model, prune_threshold: 0.5}}
    no pruning: {model: orthcaps_s, options: {<<: *model, prune_threshold: "off", prune_scope: position}}
    random pruning: {model: orthcaps_s, options: {<<: *model, prune_threshold: "off", prune_share: 0.03}}

ablations: {}

evaluate:
  comparisons:
    pruning: {variants: [θ=0.7, θ=0.9, θ=0.5], baseline: no pruning, margin: 0.005}
    pruning at random: {variants: θ=0.5, baseline: random pruning, margin: 0.005}
  looks: [10]
  redundancy: {images: 256}
  only: [accuracy, cost, redundancy]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
