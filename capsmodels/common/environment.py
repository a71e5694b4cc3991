"""What a command or stage inherits from a notebook, a proxy or a container, put right before any library reads it."""

import atexit
import gc
import getpass
import os
import sys

LOOPBACK = ("localhost", "127.0.0.1", "::1")
# A notebook's own run and model are not ours, and a run that shows as finished must have been written whole.
_OF_THE_CALLER = (
    "MLFLOW_RUN_ID",
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_ACTIVE_MODEL_ID",
    "_MLFLOW_ACTIVE_MODEL_ID",
    "MLFLOW_ENABLE_ASYNC_LOGGING",
)
USE_WSL = "The pipeline runs on Linux and macOS. On Windows, run it inside WSL; the library works without."


def settle_environment() -> None:
    collect_garbage_seldom()
    os.environ["MPLBACKEND"] = "agg"  # Pictures only go to files, and a notebook's back end may not be installed here.
    for name in _OF_THE_CALLER:
        os.environ.pop(name, None)
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy") for name in os.environ):
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if direct != "*":
            hosts = dict.fromkeys([*filter(None, direct.split(",")), *LOOPBACK])
            os.environ.update(dict.fromkeys(["no_proxy", "NO_PROXY"], ",".join(hosts)))
    if not user_has_a_name():
        os.environ["USER"] = "capsmodels"
        os.environ.setdefault("HOME", "/")  # As Docker sets it. What cannot be written there is not cached.


def collect_garbage_seldom() -> None:
    """Looking for cycles among the objects of torch, Ray and MLflow is a third of the time to import them and exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def user_has_a_name() -> bool:
    try:
        return bool(getpass.getuser())
    except (KeyError, OSError, ImportError):  # By Python's version and the platform.
        return False


def refuse_the_pipeline_on_windows() -> None:
    if sys.platform == "win32":
        sys.exit(f"error: {USE_WSL}")
