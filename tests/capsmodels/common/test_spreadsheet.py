import pytest

from capsmodels.common.spreadsheet import as_text


@pytest.mark.parametrize("cell", ["=1+1", "+cat", "-2+3", "@SUM(A1)", " =A1", "\tx", "\rx"])
def test_a_formula_becomes_text(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["cat", "007", "a=b", "-1", "+0.5", -1e-05, 3])
def test_other_cells_are_unchanged(cell):
    assert as_text(cell) == str(cell)
