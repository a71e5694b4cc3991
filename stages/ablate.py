"""Train one variant with each setting of an ablation."""

import argparse

from capsmodels.cli.running import run_command
from stages.train import run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stages.ablate", description=__doc__)
    parser.add_argument("name", help="an entry under `ablations` in params.yaml")
    run(f"ablate@{parser.parse_args().name}")


if __name__ == "__main__":
    run_command(main)
