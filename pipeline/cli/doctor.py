"""`capsmodels doctor --address`: the doctor's checks on every node of a Ray cluster."""

import argparse
import importlib
import json
import os
import sys

from capsmodels.checks import doctor
from capsmodels.cli.running import FAILED
from pipeline.cluster.settings import ExecutionSettings, set_ray_switches

MUST_MATCH = ("python", "torch")  # Ray itself refuses a node with another Ray.


def run(arguments: argparse.Namespace) -> None:
    os.environ["RAY_ADDRESS"] = arguments.address
    set_ray_switches(settings := ExecutionSettings())
    answers = importlib.import_module("pipeline.cluster.nodes").examine_nodes(settings)
    reports = [{"node": node} | answer for node, answer in answers if isinstance(answer, dict)]
    problems = [f"{report['node']}: {problem}" for report in reports for problem in report["problems"]]
    for node, answer in answers:
        if isinstance(answer, Exception):
            problems.append(f"{node} gave no report: {str(getattr(answer, 'cause', answer)).strip().splitlines()[0]}")
    for package in MUST_MATCH:
        # A CPU build of torch on the head goes well with a CUDA build on the workers.
        versions = {report["versions"][package].partition("+")[0] for report in reports}
        if len(versions) > 1:
            problems.append(f"The nodes differ in {package}: {', '.join(sorted(versions))}.")
    if arguments.json:
        whole = {"format_version": doctor.FORMAT_VERSION, "fit": not problems, "problems": problems, "nodes": reports}
        print(json.dumps(whole, indent=1))
    else:
        for report in reports:
            print(f"Node       {report['node']}\n{doctor.describe(report)}\n")
        verdict = f"The cluster of {len(answers)} node(s) is {'NOT fit' if problems else 'fit'} to train on."
        print(*(f"problem: {problem}" for problem in problems), verdict, sep="\n")
    if problems:
        sys.exit(FAILED)
