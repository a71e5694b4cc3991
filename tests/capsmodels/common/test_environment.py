import getpass
import os
import subprocess
import sys
from unittest.mock import patch
from urllib.request import proxy_bypass_environment

import pytest

from capsmodels.cli import commands
from capsmodels.cli.main import parse_arguments
from capsmodels.common.environment import settle_environment
from tests.support.pictures import picture, save

# What Windows lacks, by the standard library's documentation. Torch is imported first: it has its own ways there.
AS_ON_WINDOWS = """
import ctypes, filelock, os, runpy, signal, sys, torch._dynamo, numpy
for module, names in [(signal, "SIGHUP SIGKILL SIGALRM"), (os, "fork getuid killpg sched_getaffinity sysconf")]:
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
ctypes.c_long, sys.platform = ctypes.c_int32, "win32"
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def as_on_windows(*command):
    return subprocess.run([sys.executable, "-c", AS_ON_WINDOWS, *command], capture_output=True, text=True)


@pytest.mark.parametrize("given", [{}, {"no_proxy": "lab.example"}, {"NO_PROXY": "lab.example"}, {"no_proxy": "*"}])
def test_loopback_and_the_users_own_exceptions_go_round_a_proxy(given):
    with patch.dict(os.environ, {"HTTP_PROXY": "http://proxy.example", **given}, clear=True):
        settle_environment()
        assert proxy_bypass_environment("127.0.0.1:5000") and proxy_bypass_environment("localhost")
        assert proxy_bypass_environment("lab.example") == bool(given)
        assert proxy_bypass_environment("other.example") == ("*" in given.values())


def test_a_user_without_a_name_gets_one_and_init_says_what_dvc_needs(tmp_path, capsys):
    with patch.dict(os.environ, clear=True), patch("os.getuid", return_value=2**31 - 7):
        commands.run(parse_arguments(["init", str(tmp_path)]))
        assert "export USER=" in capsys.readouterr().err
        settle_environment()
        assert getpass.getuser()


def test_on_windows_the_library_works(tmp_path):
    done = as_on_windows("capsmodels", "predict", "cifar10", save(picture(0), tmp_path / "a.png"))
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 2, done.stderr


@pytest.mark.parametrize("command", [["stages.train"], ["capsmodels", "ui"]])
def test_on_windows_the_pipeline_says_to_use_wsl(command):
    done = as_on_windows(*command)
    assert done.returncode == 1 and done.stderr.startswith("error:") and "WSL" in done.stderr
