# A pilot on ETH-80 at 24×24, trained on the views within 45° of azimuth 0 and tested on the rest, in folds by object.
# A run of 20 epochs had learned too little, so matrix_capsnet has 80. One CNN is stopped at the 79% that the
# capsules reach on validation. That CNN's rate is low, so that one epoch does not carry it far past the mark.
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
  seeds: [0, 1, 2, 3, 4]
  recipe:
    epochs: 80
    batch_size: 32
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 1}
  variants:
    matrix_capsnet: {options: {conv_channels: 32, conv_capsule_types: [8, 8]}}
    stopped CNN: {model: cnn, options: *papers, recipe: {learning_rate: 0.001, stop_at_accuracy: 0.79}}
    cnn: {options: *papers, recipe: {learning_rate: 0.003, epochs: 20}}

ablations: {}

evaluate:
  comparisons:
    matched: {measure: unseen_accuracy, variants: matrix_capsnet, baseline: stopped CNN, margin: 0.01}
    matched familiar: {measure: familiar_accuracy, variants: matrix_capsnet, baseline: stopped CNN, margin: 0.01}
    viewpoint: {measure: unseen_accuracy, variants: matrix_capsnet, baseline: cnn, margin: 0.01}
    familiar: {measure: familiar_accuracy, variants: matrix_capsnet, baseline: cnn, margin: 0.01}
  looks: [10]
  by: [azimuth]
  only: [accuracy, cost]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
