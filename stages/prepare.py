"""Reads each data set and writes its splits."""

import sys

from capsmodels.cli.running import run_command
from pipeline.data.overview import print_counts
from pipeline.data.prepared import CONTACT_SHEET
from pipeline.data.preparing import prepare
from pipeline.data.settings import load_data_settings
from pipeline.paths import PREPARED
from pipeline.settings.datasets import naming
from pipeline.sources import load_source
from pipeline.study.planning import planned_backbone_side


def main() -> None:
    for label, settings in load_data_settings().items():
        with naming(label):
            data = prepare(load_source(settings), settings, PREPARED / label, planned_backbone_side(label))
        print_counts(data)
        print(f"Contact sheet: {PREPARED / label / CONTACT_SHEET}", flush=True)
        for warning in data.warnings:
            print(f"warning: {warning}", file=sys.stderr)


if __name__ == "__main__":
    run_command(main)
