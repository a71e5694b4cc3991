# orthcaps-d-cifar10.yaml at full length, with the recipe of cifar10-gpu.yaml. Sized for a GPU.
data:
  name: cifar10
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [10, 11, 12, 13, 14]
  recipe:
    epochs: 50
    batch_size: 512
    optimiser: muon
    learning_rate: 0.012
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 3, flip: true, erase: 0.25}
  variants:
    orthcaps_d: {options: {preset: cifar10}}
    no blocks: {model: orthcaps_d, options: {preset: cifar10, blocks: 0}}
    orthcaps_s: {options: {preset: cifar10}}
    cnn: {options: {strides: [1, 2, 1, 2, 1], match: orthcaps_d, match_options: {preset: cifar10}}}

ablations: {}

evaluate:
  only: [accuracy]
  comparisons:
    OrthCaps-S: {variants: orthcaps_d, baseline: orthcaps_s, margin: 0.01}
    CNN: {variants: orthcaps_d, baseline: cnn, margin: 0.01}
    blocks: {variants: orthcaps_d, baseline: no blocks, margin: 0.01}
  looks: []
  batch_size: 512

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
