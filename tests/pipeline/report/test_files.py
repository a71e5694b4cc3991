"""What the two stages leave under `results/`."""

import csv
import json
import re
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from pylatexenc.latex2text import LatexNodes2Text

import capsmodels
from capsmodels.errors import UserError
from capsmodels.statistics import compare
from pipeline.evaluation.exports import distinct_stems, export_results, file_stem
from pipeline.evaluation.results import read_evaluation
from pipeline.report.tables import latex_text
from pipeline.study.evaluation import tracked_metrics
from tests.support.evaluating import AWKWARD_NAMES, blotches

SCRIPT, FORMULA, LATEX, MATHEMATICS, UNDERSCORE = AWKWARD_NAMES


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def texts_of(path):
    return [node.text for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_metrics_and_the_best_model_agree_with_the_weights(awkward):
    metrics, test = json.loads((awkward / "results/metrics.json").read_text()), blotches(AWKWARD_NAMES).test
    assert list(metrics) == [SCRIPT, FORMULA, UNDERSCORE]
    for group in read_evaluation(awkward / "evaluation").variants:
        files = [awkward / "train" / f"{trial.record.key}.safetensors" for trial in group.trials]
        predictions = [capsmodels.load_model(file)(torch.from_numpy(test.images) / 255).argmax(1) for file in files]
        first, second = ((predicted.numpy() == test.labels).mean() for predicted in predictions)
        expected = {"mean": (first + second) / 2, "std": abs(first - second) / 2**0.5, "n": 2}
        assert metrics[group.name]["test_accuracy"] == pytest.approx(expected, abs=1e-7)
        assert "test_balanced_accuracy" in metrics[group.name]
        better = int(group.trials[1].record.val_accuracy > group.trials[0].record.val_accuracy)
        assert (awkward / f"results/models/{file_stem(group.name)}.safetensors").read_bytes() == files[
            better
        ].read_bytes()


def test_accuracy_follows_from_the_predictions(awkward):
    for variant, metrics in json.loads((awkward / "results/metrics.json").read_text()).items():
        header, *rows = rows_of(awkward / f"results/predictions/{file_stem(variant)}.csv")
        scores = [f"score_{name}" for name in AWKWARD_NAMES]
        assert header == ["file", "split", "seed", "fold", "label", "predicted", *scores]
        assert len({(row[0], row[2]) for row in rows}) == len(rows) == 2 * 50
        assert sum(row[4] == row[5] for row in rows) / len(rows) == pytest.approx(metrics["test_accuracy"]["mean"])
        assert all(row[5].lstrip("'") == AWKWARD_NAMES[np.array(row[6:], dtype=float).argmax()] for row in rows)


def test_a_users_column_keeps_its_values_even_under_one_of_our_names(awkward, tmp_path):
    evaluation = read_evaluation(awkward / "evaluation")
    evaluation.images.columns = {"site": ["=a", "b"] * 25, "label": ["theirs"] * 50}
    export_results([evaluation], awkward / "train", tmp_path)
    header, first, *_ = rows_of(tmp_path / f"predictions/{file_stem(UNDERSCORE)}.csv")
    assert (header[-2:], first[-2:]) == (["site", "data_label"], ["'=a", "theirs"])


def test_comparisons_are_those_of_the_statistics_module(awkward):
    header, *rows = rows_of(awkward / "results/comparisons.csv")
    assert ",".join(header) == "section,measure,setting,baseline,difference,low,high,verdict,dataset,table"
    assert len({(row[-1], row[2], row[3]) for row in rows}) == len(rows)
    assert all((awkward / f"results/tables/{row[-1]}.csv").exists() for row in rows)
    groups = read_evaluation(awkward / "evaluation").ablations[0].groups
    (found,) = compare([group.stacked("accuracy", "correct") for group in groups])
    (row,) = [row for row in rows if row[0] == "ablation-weights"]
    assert row[1:4] + row[7:9] == ["accuracy", MATHEMATICS, LATEX, found.verdict, "blotches"]
    assert [*map(float, row[4:7])] == pytest.approx([found.difference, found.low, found.high])


def test_every_finding_links_to_a_figure_and_no_sentence_repeats(awkward):
    page = (awkward / "results/report.html").read_text(encoding="utf-8")
    links = re.findall(r'href="#(.*?)">Figure<', page)
    assert len(links) > 8
    assert all(f'<figure id="{link}"' in page for link in links)
    prose = " ".join(re.findall(r'<p class="(?:reading|note|caption)".*?>(.*?)</p>', page, re.DOTALL))
    sentences = Counter(re.split(r"(?<=\.)\s+", prose))
    assert [sentence for sentence, count in sentences.items() if count > 1] == []


def test_the_test_split_does_not_choose_the_best_seed(awkward):
    group = read_evaluation(awkward / "evaluation").variants[0]
    best = group.best
    for trial in group.trials:
        trial.answers["accuracy"].metrics["accuracy"] = float(trial is not best)
    assert group.best is best


def test_ablations_get_the_questions_that_concern_them(awkward):
    evaluation = read_evaluation(awkward / "evaluation")
    assert evaluation.ablations[0].questions == ["accuracy", "cost", "redundancy"]
    tracked = tracked_metrics(evaluation)
    assert len(tracked) == 8, "the setting that is the variant itself is evaluated once"
    assert {"test_accuracy", "routing/entropy", "adversarial/pgd_0.1"} <= tracked[
        evaluation.variants[0].best.record.key
    ].keys()
    assert all(re.fullmatch(r"[\w./-]+", name) for metrics in tracked.values() for name in metrics)
    header, *rows = rows_of(awkward / "results/ablations/weights.csv")
    assert [row[0] for row in rows] == [LATEX, MATHEMATICS]
    assert {"test_accuracy", "test_accuracy_std", "capsules_kept", "training_images_per_second"} <= set(header)


def test_every_table_and_figure_of_the_page_has_its_files(awkward):
    page = (awkward / "results/report.html").read_text(encoding="utf-8")
    tables, figures = re.findall(r'id="table-(.*?)"', page), re.findall(r'title="figures/(.*?)\.pdf"', page)
    for folder, names, kinds in (("tables", tables, ("csv", "tex")), ("figures", figures, ("svg", "pdf"))):
        found = sorted(path.name for path in (awkward / "results" / folder).iterdir())
        assert found == sorted(f"{name}.{kind}" for name in names for kind in kinds)
    assert "private-host" not in page
    assert not re.search(r"± 0(\.0+)?<", page)


def test_no_cell_is_a_formula(awkward):
    cells = [cell for path in (awkward / "results").rglob("*.csv") for row in rows_of(path) for cell in row]
    assert "'=1+1" in cells
    assert [cell for cell in cells if re.match(r"\s*[=+@-]", cell) and not re.fullmatch(r"-[\d.e-]+", cell)] == []
    assert [row[0] for row in rows_of(awkward / "results/tables/classes.csv")[1:]] == [
        SCRIPT,
        "'=1+1",
        *AWKWARD_NAMES[2:],
    ]


def test_names_are_text_in_figures(awkward):
    assert set(AWKWARD_NAMES) <= set(texts_of(awkward / "results/figures/confusion.svg"))
    assert {SCRIPT, FORMULA, UNDERSCORE} <= set(texts_of(awkward / "results/figures/affine-rotation.svg"))
    assert {LATEX, MATHEMATICS} <= set(texts_of(awkward / "results/figures/ablation-weights.accuracy.svg"))


def test_names_are_text_in_latex(awkward):
    lines = (awkward / "results/tables/classes.tex").read_text(encoding="utf-8").splitlines()
    names = [line.split(" & ")[0] for line in lines[lines.index(r"\midrule") + 1 : -2]]
    assert [LatexNodes2Text().latex_to_text(name) for name in names] == AWKWARD_NAMES
    assert names[2:4] == [r"a\_b \& 5\%", r"\$x\$"]
    assert latex_text("[a]--b\n\\input") == r"{}[a]-{}-b {\textbackslash}input"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_compiles(awkward, tmp_path):
    tables = "".join(path.read_text(encoding="utf-8") + "\n" for path in (awkward / "results/tables").glob("*.tex"))
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}} {tables} \end{{document}}"
    (tmp_path / "all.tex").write_text(document, encoding="utf-8")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
    )
    assert run.returncode == 0, run.stdout[-800:]


def test_file_names_stay_in_their_folder_and_apart():
    names = ["capsnet", "CapsNet", "../up", "a/b", "a\\b", "", ".", "x" * 300, "x" * 301, "θ 0.7", "類" * 100]
    stems = list(distinct_stems(names).values())
    assert stems[0] == "capsnet"
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert all(re.fullmatch(r"\w[\w.+ -]*", stem) and len(stem.encode()) < 220 for stem in stems)


def test_saved_numbers_that_are_newer_or_damaged_are_refused(awkward, tmp_path):
    folder = shutil.copytree(awkward / "evaluation", tmp_path / "evaluation")
    (folder / "arrays.npz").write_bytes((folder / "arrays.npz").read_bytes()[:500])
    with pytest.raises(UserError, match=r"missing or damaged.*dvc repro"):
        read_evaluation(folder)
    (folder / "evaluation.json").write_text('{"format_version": 9}')
    with pytest.raises(UserError, match="format version 9"):
        read_evaluation(folder)
