"""Processes that share a cache of kernels."""

import os
import shlex
import subprocess
import sys

import pytest

from capsmodels import kernels

pytestmark = pytest.mark.skipif(not kernels.compiler_works(), reason="no C compiler with OpenMP")
LOAD = """
import sys
from capsmodels.kernels import compiler
compiler.SECONDS_FOR_A_BUILD = float(sys.argv[1])
compiler.library("mixing")
"""
# It notes each source, and builds mixing.c only once `hold` is gone. Building any other removes it.
COMPILER = """
cd "$(dirname "$0")"
case "$*" in
    *mixing.c*) echo mixing >> built; while [ -e hold ]; do sleep 0.05; done ;;
    *.c\\ *) echo other >> built; rm -f hold ;;
esac
exec {} "$@"
"""


@pytest.fixture
def load(tmp_path):
    (script := tmp_path / "cc.sh").write_text(COMPILER.format(os.environ.get("CC") or "cc"))
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "CC": shlex.join(["sh", str(script)])}
    return lambda patience: subprocess.Popen([sys.executable, "-c", LOAD, str(patience)], env=environment)


def test_two_processes_build_a_kernel_once_and_the_one_that_waits_builds_another(load, tmp_path):
    (tmp_path / "hold").touch()
    both = [load(patience=300) for _ in range(2)]
    try:
        assert [each.wait(300) for each in both] == [0, 0]
    finally:
        (tmp_path / "hold").unlink(missing_ok=True)
    built = (tmp_path / "built").read_text().split()
    assert built.count("mixing") == 1 and "other" in built
    assert [path.suffix for path in (tmp_path / "capsmodels").iterdir()] == [".so"] * len(built)


def test_a_build_that_was_cut_short_is_made_again(load, tmp_path):
    assert load(patience=0.1).wait() == 0
    (library,) = (tmp_path / "capsmodels").iterdir()
    library.write_bytes(b"")
    library.with_suffix(".building").touch()
    assert load(patience=0.1).wait() == 0
    assert library.stat().st_size > 0 and not library.with_suffix(".building").exists()
