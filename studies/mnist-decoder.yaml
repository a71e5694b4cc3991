# A small OrthCaps-S to look inside: dynamic routing has rounds to plot, and the decoder draws what a dimension means.
# Its weights ship as `mnist-decoder`. It has no control, and no setting had a search.
data:
  name: mnist
  path: data
  val_fraction: 0.05

task:
  name: plain

train:
  seeds: [0]
  recipe:
    epochs: 10
    batch_size: 128
    optimiser: muon
    learning_rate: 0.01
    weight_decay: 0.05
    warmup: 0.15
    augment: {shift: 0}
  variants:
    orthcaps_s:
      options: {routing: dynamic, decoder: true, decoder_widths: [128, 256], reconstruction_weight: 0.01}

ablations: {}

evaluate:
  only: [accuracy, reconstruction]

execution:
  cpus_per_trial: 1
  gpus_per_trial: auto
