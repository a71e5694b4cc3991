"""The PDFs are drawn by other processes, and must be what the stage's own would have drawn."""

import os
import signal
import sys

import pytest
from matplotlib.figure import Figure

from pipeline.report.charts import styled
from pipeline.report.content import Chart
from pipeline.report.figures import write_figures


def written(folder, on_draw=lambda event: None):
    with styled():
        charts = [Chart(f"line-{slope}", "A line.", Figure(figsize=(1, 1))) for slope in range(5)]
        for slope, chart in enumerate(charts):
            chart.figure.subplots().plot([0, slope])
            chart.figure.canvas.mpl_connect("draw_event", on_draw)
        write_figures(folder, charts)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_files_are_the_same_with_helpers_without_them_and_when_they_die(tmp_path, monkeypatch):
    ours, deaths = os.getpid(), tmp_path / "deaths"

    def die_if_a_helper(event):
        if os.getpid() != ours:
            deaths.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    helped, abandoned = written(tmp_path / "helped"), written(tmp_path / "abandoned", die_if_a_helper)
    assert deaths.exists() == (sys.platform == "linux")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert len(helped) == 10 and helped == abandoned == written(tmp_path / "alone")


def test_a_pdf_that_cannot_be_written_is_one_error_in_the_stages_own_process(tmp_path, capfd):
    (tmp_path / "line-3.pdf").mkdir()
    with pytest.raises(IsADirectoryError, match=r"line-3\.pdf"):
        written(tmp_path)
    assert capfd.readouterr().err == ""
