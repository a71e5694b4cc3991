"""The work of the `prepare` stage, without a `params.yaml`."""

import csv
from pathlib import Path

from pipeline.data.prepared import PreparedData
from pipeline.data.preparing import prepare
from pipeline.data.settings import DataSettings
from pipeline.sources import load_source


def prepared(output: Path, name: str, path: Path | str = "data", **more: object) -> PreparedData:
    settings = DataSettings(name=name, path=str(path), **more)
    return prepare(load_source(settings), settings, output)


def file_list(output: Path) -> list[dict[str, str]]:
    with (output / "files.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
