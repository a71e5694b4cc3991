import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "spared"),
    [
        ("stages.plan, stages.prepare, stages.report, stages.archive, stages.ablate, pipeline.tracking.runs", "torch"),
        ("pipeline.study.training, stages.evaluate", "ray"),
    ],
)
def test_what_takes_seconds_to_import_is_left_to_those_who_use_it(modules, spared):
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert {spared!r} not in sys.modules"], check=True)
