"""Keep the results of the last `dvc repro` as a record, and build the docs' pages from all such records."""

import argparse
from pathlib import Path

from capsmodels.cli.running import run_command
from capsmodels.common.atomic import write_atomically
from pipeline import paths

RESULTS, CLAIMS, STUDIES = Path("docs/results.md"), Path("docs/claims.md"), Path("studies")
TEMPLATE, RECORDS = Path("evidence/claims.md"), Path("evidence/records")


def write_pages() -> None:
    from evidence.claims import PICTURES, claims_page
    from evidence.page import results_page
    from pipeline.report.charts import styled
    from pipeline.report.figures import write_figure

    claims = claims_page(TEMPLATE, RECORDS)
    write_atomically(RESULTS, results_page(STUDIES, RECORDS).encode())
    print(f"Wrote {RESULTS}")
    for earlier in (CLAIMS.parent / PICTURES).glob("*.svg"):
        earlier.unlink()
    with styled():
        for chart in claims.charts:
            write_figure(CLAIMS.parent / PICTURES, chart)
    write_atomically(CLAIMS, claims.text.encode())
    print(f"Wrote {CLAIMS}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m evidence", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    record = commands.add_parser("record", help="write STUDY's record, then the pages")
    record.add_argument("study", metavar="STUDY", type=Path, help="the file in studies/ that was run")
    shipping = commands.add_parser("ship", help="make a recorded variant the library's pretrained weights")
    shipping.add_argument("study", metavar="STUDY", type=Path, help="the file in studies/ that was run and recorded")
    shipping.add_argument("variant", metavar="VARIANT", help="its best seed by validation is taken")
    shipping.add_argument("--name", help="what `pretrained` will call them; by default, the data set's name")
    commands.add_parser("page", help=f"write {RESULTS}, and {CLAIMS} from {TEMPLATE}")
    arguments = parser.parse_args()
    # These import torch, which --help can do without.
    from evidence.study_record import ship, write_record
    from pipeline.evaluation.results import read_evaluations

    if arguments.command == "ship":
        print(f"Wrote {ship(arguments.study, RECORDS, arguments.variant, paths.TRAINED, name=arguments.name)}")
        return
    if arguments.command == "record":
        print(f"Wrote {write_record(arguments.study, read_evaluations(paths.EVALUATION)[0], RECORDS)}")
    write_pages()


if __name__ == "__main__":
    run_command(main)
