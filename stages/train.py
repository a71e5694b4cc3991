"""Train every variant with every seed."""

from capsmodels.cli.running import run_command
from pipeline.study.finished_stages import export_if_finished


def run(stage: str) -> None:
    if not export_if_finished(stage):
        from pipeline.study.settings import load_study
        from pipeline.study.training import run_stage

        run_stage(load_study(), stage)


if __name__ == "__main__":
    run_command(lambda: run("train"))
