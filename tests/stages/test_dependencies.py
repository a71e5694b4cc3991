"""DVC does not follow imports, so `dvc.yaml` must list them."""

import subprocess
import sys
from pathlib import Path

import grimp
import pytest

from pipeline.settings.reading import read_yaml

ROOT = Path(__file__).parents[2]
PACKAGES = ("capsmodels", "pipeline", "stages")
STAGES = {name: stage.get("do", stage) for name, stage in read_yaml(ROOT / "dvc.yaml")["stages"].items()}
FOUND_BY_NAME = ("capsmodels.models", "capsmodels.routing", "pipeline.datasets", "pipeline.evaluation.questions")


@pytest.fixture(scope="module")
def graph():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    for package in FOUND_BY_NAME:
        for module in graph.find_children(package):
            graph.add_import(importer=package, imported=module)
    return graph


def imported_files(graph, stage):
    module = stage["cmd"].split()[2]
    return {Path(*name.split(".")) for name in {module, *graph.find_upstream_modules(module)} - {"pipeline"}}


def covers(dependency, file):
    return file.is_relative_to(dependency.removesuffix(".py"))


def code_of(stage):
    return [dependency for dependency in stage["deps"] if dependency.startswith(PACKAGES)]


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_all_that_it_imports_and_on_no_other_code(graph, name):
    stage, through_watch = STAGES[name], [each for each in STAGES.values() if "outputs/watched/code" in each["deps"]]
    listed = code_of(stage) + (code_of(STAGES["watch"]) if stage in through_watch else [])
    imported = imported_files(graph, stage)
    assert sorted(str(file) for file in imported if not any(covers(each, file) for each in listed)) == []
    used = imported.union(*(imported_files(graph, each) for each in through_watch if name == "watch"))
    assert [each for each in code_of(stage) if not any(covers(each, file) for file in used)] == []


@pytest.mark.parametrize(
    ("modules", "spared"),
    [
        ("stages.report", "torch"),
        ("stages.archive, pipeline.tracking.runs", "torch"),
        ("stages.train, stages.evaluate", "ray"),
        ("pipeline.cluster.measurements", "ray.tune"),
    ],
)
def test_what_takes_seconds_to_import_is_left_to_those_who_use_it(modules, spared):
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert {spared!r} not in sys.modules"], check=True)
