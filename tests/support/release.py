"""Projects as the releases laid them out and left them, less their figures and docs.

Version 0.1 (commit 041e877) has two seeds of a tiny `orthcaps_s`, a pruning ablation, an interrupted sweep, and a
question and a data source of the user's own: `pipeline/evaluation/questions/noise.py` and
`pipeline/datasets/few_digits.py`. Version 0.2 (commit 67557ff) has a folder of digits and the plugins of its docs.
Commit b69de88 has only the settings, outputs and trials of a tiny `orthcaps_s` and its matched CNN.
"""

import tarfile
from pathlib import Path

INTERRUPTED = "e0eb94438e549395d6bc"  # in version 0.1, after three of 400 epochs


def unpack_released_project(folder: Path, version: str) -> Path:
    with tarfile.open(Path(__file__).parents[1] / f"fixtures/project-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder
