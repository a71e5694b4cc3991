"""Keep the finished study under its name, and send its report to MLflow."""

from capsmodels.cli.running import run_command
from pipeline.cluster.settings import ExecutionSettings
from pipeline.paths import PARAMS
from pipeline.settings.reading import read_yaml
from pipeline.settings.validation import validate
from pipeline.study.archive import archive_study


def main() -> None:
    # The other sections would need torch to be checked.
    execution = validate(ExecutionSettings, read_yaml(PARAMS).get("execution") or {}, f"{PARAMS}: execution")
    archive_study(execution.experiment)


if __name__ == "__main__":
    run_command(main)
