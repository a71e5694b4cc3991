stages:
  # DVC cannot see imports, nor the files that settings name. So each stage depends on a manifest that lists them.
  plan:
    desc: Check the settings, and note the code and the files that each stage depends on
    cmd: python -m stages.plan
    always_changed: true
    outs:
      - outputs/plan:
          persist: true
      - outputs/ablations/index.json:
          persist: true

  prepare:
    desc: Read each data set and write its splits
    cmd: python -m stages.prepare
    deps:
      - outputs/plan/prepare.json
    params:
      - data
    outs:
      - outputs/prepared

  # A stage that runs again repeats no finished job. Its outputs persist, as a store that lacks them is refilled from them.
  train:
    desc: Train every variant with every seed
    cmd: python -m stages.train
    deps:
      - outputs/plan/train.json
      - outputs/prepared
    params:
      - task
      - train
    outs:
      - outputs/train:
          persist: true

  ablate:
    foreach: ${ablations}
    do:
      desc: Train one variant with each setting of an ablation
      cmd: python -m stages.ablate ${key}
      deps:
        - outputs/plan/ablate@${key}.json
        - outputs/prepared
      params:
        - task
        - train
        - ablations.${key}
      outs:
        - outputs/ablations/${key}:
            persist: true

  evaluate:
    desc: Score every trial on the test split, and put the other questions to it
    cmd: python -m stages.evaluate
    deps:
      - outputs/plan/evaluate.json
      - outputs/prepared
      - outputs/train
      - outputs/ablations
    params:
      - task
      - ablations
      - evaluate
    outs:
      - outputs/evaluation:
          persist: true
      - results/ablations
      - results/models
      - results/plots
      - results/predictions
    metrics:
      - results/metrics.json

  report:
    desc: Draw the report from the saved numbers
    cmd: python -m stages.report
    deps:
      - outputs/plan/report.json
      - outputs/evaluation
    outs:
      - results/report.html
      - results/reports
      - results/comparisons.csv
      - results/figures
      - results/tables

  # History is no output, because DVC would delete it: not results/studies/, nor .trials/, nor MLflow's runs.
  archive:
    desc: Keep the finished study under its name, and send its report to MLflow
    cmd: python -m stages.archive
    always_changed: true  # DVC cannot see that a study which was pulled or applied is not kept here yet.
    deps:
      - outputs/evaluation
      - results/report.html

plots:
  - Test accuracy:
      template: .dvc/plots/seeds.json
      x: test_accuracy
      y: {results/plots/accuracy.csv: setting}
  - Validation accuracy:
      template: .dvc/plots/curves.json
      x: epoch
      y: {results/plots/learning.csv: val_accuracy}
  - Training loss:
      template: .dvc/plots/curves.json
      x: epoch
      y: {results/plots/learning.csv: train_loss}
