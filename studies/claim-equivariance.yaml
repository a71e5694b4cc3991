# Is a class capsule equivariant to pose and to hue? Digits in random hues that say nothing about the class, so only a
# decoder gives a model a reason to keep the hue. The heavy decoders' weights were raised tenfold at a time on
# validation until they drew in colour. capsnet has an eighth of its width.
data:
  name: mnist-5k
  path: data

task:
  name: coloured
  hues: null  # Every hue. With 2, a model has the choice of spending one capsule on each.

narrow: &narrow {preset: authors, conv_channels: 32, primary_types: 4}

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 6
    batch_size: 64
    optimiser: muon
    learning_rate: 0.005
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 2}
  variants:
    capsnet: {options: *narrow}
    no decoder: {model: capsnet, options: {<<: *narrow, decoder: false}}
    heavy decoder: {model: capsnet, options: {<<: *narrow, reconstruction_weight: 0.1}}
    orthcaps_s: {}
    orthcaps_s, heavy decoder: {model: orthcaps_s, options: {decoder: true, reconstruction_weight: 0.01}}
    cnn: {options: {head: flatten}}

ablations: {}

evaluate:
  comparisons:
    equivariance:
      measure: pose_r2
      variants: &capsules [capsnet, no decoder, heavy decoder, orthcaps_s, "orthcaps_s, heavy decoder"]
      baseline: cnn
      margin: 0.02
    movement: {measure: pose_gain, variants: *capsules, baseline: cnn, margin: 0.02}
    hue:
      measure: hue_gain
      variants: [heavy decoder, capsnet, "orthcaps_s, heavy decoder", orthcaps_s, cnn]
      baseline: no decoder
      margin: 0.05
  equivariance: {classes: 10, images_per_class: 32}
  only: [accuracy, corruption, cost, equivariance, reconstruction]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
