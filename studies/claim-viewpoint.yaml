# ETH-80 at 24×24, trained on the views within 45° of azimuth 0 and tested on the rest, in folds by object.
# Every model has the same epochs but `stopped CNN`, which ends at about the validation accuracy of matrix_capsnet, as
# in the EM paper. matrix_capsnet has half the widths of that paper's small network.
# The learning rates 0.003 and 0.02 were tried on validation for it, capsnet and the CNN, and 0.01 for it alone.
data:
  name: eth80
  path: data/eth80
  image_size: 24
  folds: 3
  hold_out:
    azimuth: [63, 68, 90, 112, 117, 135, 153, 158, 180, 202, 207, 225, 243, 248, 270, 292, 297]

task:
  name: plain

papers: &papers {channels: [32, 64], kernels: [5, 5], strides: [2, 2], dense: [256]}

train:
  seeds: [0, 1, 2]
  recipe:
    epochs: 20
    batch_size: 32
    optimiser: muon
    learning_rate: 0.003
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1}
  variants:
    matrix_capsnet:
      options: {conv_channels: 32, conv_capsule_types: [8, 8]}
      recipe: {learning_rate: 0.01}
    capsnet: {options: {preset: authors, conv_channels: 32, primary_types: 4, decoder: false}}
    orthcaps_s: {}
    cnn: {options: *papers}
    stopped CNN: {model: cnn, options: *papers, recipe: {stop_at_accuracy: 0.7}}

ablations: {}

evaluate:
  comparisons:
    viewpoint: {measure: unseen_accuracy, variants: [matrix_capsnet, capsnet, orthcaps_s], baseline: cnn}
    familiar: {measure: familiar_accuracy, variants: [matrix_capsnet, capsnet, orthcaps_s], baseline: cnn}
    matched: {measure: unseen_accuracy, variants: matrix_capsnet, baseline: stopped CNN}
    matched familiar: {measure: familiar_accuracy, variants: matrix_capsnet, baseline: stopped CNN}
  looks: []
  margin: 0.01
  by: [azimuth]
  only: [accuracy, corruption, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
