"""The examples in the docs run, and the page of equations points at things that exist."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import capsmodels
from tests.support.bars import bar_splits

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_library_example_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(next(block for block in blocks(page, "python") if "create_model" in block), names)
    assert names["scores"].shape == (len(names["images"]), 10)


def test_the_readmes_first_example_runs_with_no_other_names(capsys):
    exec(blocks("README.md", "python")[0].replace("epochs=3", "epochs=1").replace("range(5)", "range(2)"), {})
    assert "2 seeds each." in capsys.readouterr().out


def test_the_example_of_fit_runs():
    images, labels = bar_splits(18, 21)[0]
    train, val, test = ((images[start : start + 6], labels[start : start + 6]) for start in (0, 6, 12))
    names = {"train": train, "val": val, "test": test}
    exec(blocks("docs/fit.md", "python")[0].replace("epochs=10", "epochs=1").replace("range(5)", "range(2)"), names)
    assert names["capsules"][0].model.name == "orthcaps_s"


def test_the_citation_names_this_version():
    assert f"\nversion: {capsmodels.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_tutorial_runs_in_a_notebook_and_shows_its_tables_and_plots(tmp_path):
    import nbclient
    import nbformat

    book = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    nbclient.execute(book, cwd=str(tmp_path), extra_arguments=["--HistoryManager.enabled=False"])
    outputs = [output for cell in book.cells for output in cell.get("outputs", [])]
    shown = [output["data"] for output in outputs if "data" in output]
    assert sum("image/png" in each for each in shown) == 5
    assert sum("<table>" in each.get("text/html", "") for each in shown) == 5
    printed = "".join(output.get("text", "") for output in outputs)
    assert "\r" in printed and "its couplings sum to" in printed and "Warning" not in printed


def test_every_operation_is_mapped_to_files_that_exist():
    page = (ROOT / "docs/equations.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`ops\.(\w+)`", page)) == set(capsmodels.ops.__all__)
    for path in re.findall(r"`([\w/]+\.py)`", page):
        assert any((ROOT / folder / path).is_file() for folder in ("", "capsmodels", "tests/capsmodels")), path


def test_every_option_is_documented():
    page = (ROOT / "docs/library.md").read_text(encoding="utf-8")
    for name in capsmodels.list_models():
        assert [key for key in [name, *capsmodels.resolve_options(name)] if f"`{key}`" not in page] == []


def test_the_modules_that_the_docs_name_are_there_straight_after_the_import():
    code = "import capsmodels; capsmodels.metrics.auc, capsmodels.kernels.compiler_works"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def anchors_of(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)}


def test_every_link_between_the_pages_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
