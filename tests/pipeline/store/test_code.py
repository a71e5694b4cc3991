"""What is in a key: our versions, and the user's files."""

from pathlib import Path

import pytest

from capsmodels.models.base import MODELS, Model
from capsmodels.routing.base import ROUTINGS
from capsmodels.training.trainer import Trainer
from pipeline.extensions import TASKS
from pipeline.study.measurements import question_inputs
from pipeline.study.plan import plan_study
from tests.support.plugins import documented
from tests.support.trials import bars, study_of

VARIANTS = {name: {} for name in ("capsnet", "orthcaps_s", "efficient_capsnet", "cnn")}
EXAMPLES = documented()
WITH_HELPER = "from . import helper\nimport beside\n" + EXAMPLES["tiny_caps"]
HELPER = '''"""A helper."""
import a_package.inner


class Settings:
    slope: float = 0.1
    table = "table.csv"
'''


def keys(variants=VARIANTS, **sections):
    return {trial.variant: trial.key for trial in plan_study(study_of(variants, **sections))["train"].trials(bars())}


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


@pytest.mark.parametrize(
    ("part", "retrained"),
    [
        (MODELS.get("capsnet"), {"capsnet"}),
        (MODELS.get("orthcaps_s"), {"orthcaps_s", "cnn"}),  # The control is sized by it.
        (ROUTINGS.get("self_attention"), {"efficient_capsnet"}),
        (TASKS.get("placed"), set()),
        *((shared, {*VARIANTS, "tiny_caps"}) for shared in (Model, Trainer, TASKS.get("plain"))),
    ],
)
def test_a_new_version_retrains_only_what_uses_it(plugins, monkeypatch, part, retrained):
    plugins.write(**EXAMPLES)
    before = keys(variants := VARIANTS | {"tiny_caps": {}})
    monkeypatch.setattr(part, "version", part.version + 1)
    assert changed(before, keys(variants)) == retrained


@pytest.mark.parametrize(
    ("file", "old", "new", "retrains"),
    [
        ("plugins/tiny_caps.py", "nn.ReLU()", "nn.GELU()", True),
        ("plugins/helper.py", "0.1", "0.2", True),
        ("plugins/table.csv", "1", "2", True),
        ("beside.py", "1", "2", True),
        ("a_package/inner.py", "1", "2", True),
        ("plugins/helper.py", "A helper.", "Reworded.", False),
        ("plugins/helper.py", "= 0.1\n", "= (\r\n        0.10  # Why.\r\n    )\n", False),
        ("plugins/noise.py", "clamp(0, 1)", "clamp(0, 2)", False),
        ("plugins/notes.txt", "1", "2", False),
    ],
)
def test_a_plugin_is_hashed_whole_with_what_it_imports(plugins, file, old, new, retrains):
    Path("a_package").mkdir()
    for name in ("beside.py", "a_package/inner.py", "plugins/table.csv", "plugins/notes.txt"):
        Path(name).write_text("X = 1")
    plugins.write(tiny_caps=WITH_HELPER, helper=HELPER, noise=EXAMPLES["noise"])
    before = keys(variants := {"tiny_caps": {}, "cnn": {}})
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))
    plugins.write()
    assert changed(before, keys(variants)) == ({"tiny_caps"} if retrains else set())


@pytest.mark.parametrize("file", ["named.txt", "declared.txt"])
def test_a_file_that_a_task_or_a_question_reads_is_in_its_key(plugins, file):
    declares, names = "files = lambda settings: ['declared.txt']\n", "table: str = 'named.txt'\n"
    plugins.write(
        dimmed=EXAMPLES["dimmed"].replace("darkest: float", f"{names}        darkest: float") + f"    {declares}",
        noise=EXAMPLES["noise"].replace("sigma: float", f"{names}    sigma: float") + declares,
    )

    def inputs():
        return keys({"cnn": {}}, task={"name": "dimmed"}) | question_inputs(study_of())

    for name in ("named.txt", "declared.txt"):
        Path(name).write_text("one")
    before = inputs()
    Path(file).write_text("two")
    assert changed(before, inputs()) == {"cnn", "noise"}
