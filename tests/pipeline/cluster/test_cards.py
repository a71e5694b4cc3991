import pytest

from capsmodels.checks import doctor
from pipeline.cluster.cards import examine_cards


@pytest.mark.parametrize(("modes", "shared"), [("Default", 40e9), ("Default Exclusive_Process", 0), (None, 40e9)])
def test_a_card_in_exclusive_process_mode_has_no_memory_to_share(modes, shared, tmp_path, monkeypatch):
    cards = [{"index": index, "gigabytes": size, "problem": None} for index, size in enumerate((80, 40))]
    monkeypatch.setattr(doctor, "find_cards", lambda: cards)
    monkeypatch.setenv("PATH", str(tmp_path))
    if modes:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s\\n' {modes}")
        (tmp_path / "nvidia-smi").chmod(0o755)
    assert examine_cards() == shared
