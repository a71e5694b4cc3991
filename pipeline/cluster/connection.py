"""Join a Ray cluster or start a private one, and send it the code."""

import gc
import os
import re
import secrets
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import ray

from capsmodels.errors import UserError
from pipeline.cluster.placement import Cluster, Resources
from pipeline.cluster.settings import ExecutionSettings, cluster_address
from pipeline.redaction import redact
from pipeline.settings.reading import read_yaml
from pipeline.store.code import read_sources, write_sources
from pipeline.store.folders import Notify

FORWARDED = ("CAPSMODELS_REFERENCE", "CAPSMODELS_NO_GRAPH", "CUDA_DEVICE_MAX_CONNECTIONS")
LONGEST_SOCKET_FOLDER = 20  # A socket's path may have 107 bytes, and Ray's own part takes most of them.
CONNECT_SECONDS, JOIN_SECONDS = 4, 18
START_ATTEMPTS = 3
EMBEDDED_TOKEN = secrets.token_hex(32)  # Ray reads it once a process, however often it is started.
JOIN = "import sys, ray; ray.init(address=sys.argv[1], logging_level='error', log_to_driver=False)"
FRUGAL = {
    # Workers that start unasked lack our code, and so are never used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # With no dashboard, nobody reads these.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
}
ON_A_NODE = (
    "The command must run on a node of the cluster: use `ray job submit`, "
    "or join this machine with `ray start --address HOST:PORT --num-cpus 0`."
)


@contextmanager
def connected(settings: ExecutionSettings, notify: Notify = print) -> Iterator[Path]:
    """Yields a scratch folder that lasts as long as the connection."""
    usual = tempfile.gettempdir()
    fits = re.fullmatch(rf"[\w/.-]{{1,{LONGEST_SOCKET_FOLDER}}}", usual, re.ASCII)
    with tempfile.TemporaryDirectory(prefix="caps-", dir=usual if fits else "/tmp", ignore_cleanup_errors=True) as name:
        scratch, address = Path(name), cluster_address(settings)
        # As the working folder, the code comes before any checkout that a worker happens to have.
        write_sources(scratch / "code", list(read_sources()))
        forwarded = {name: os.environ[name] for name in FORWARDED if name in os.environ}
        runtime_env = {"working_dir": str(scratch / "code"), "env_vars": forwarded}
        runtime_env["worker_process_setup_hook"] = "capsmodels.common.environment.collect_garbage_seldom"
        with joined_ray(address, runtime_env) if address else _embedded_ray(scratch, runtime_env, notify):
            yield scratch


def survey(settings: ExecutionSettings) -> Cluster:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return Cluster(nodes, f"node:{ray.util.get_node_ip_address()}", _possible_growth(settings))


def _possible_growth(settings: ExecutionSettings) -> list[Resources] | None:
    """The kinds of node that the cluster is known to add on demand, or None if its size is fixed."""
    if cluster_address(settings) is None:
        return None
    launcher_file = Path.home() / "ray_bootstrap_config.yaml"  # `ray up` leaves it on the head.
    kinds = read_yaml(launcher_file).get("available_node_types", {}) if launcher_file.is_file() else {}
    growth = [kind.get("resources", {}) for kind in kinds.values() if kind.get("max_workers", 0) > 0]
    return growth if growth or settings.autoscaling else None


@contextmanager
def _embedded_ray(scratch: Path, runtime_env: dict[str, Any], notify: Notify) -> Iterator[None]:
    """It listens on loopback, contacts nobody, and ends with the stage."""
    # Ray probes cloud metadata addresses unless the home folder holds this file.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["RAY_AUTH_TOKEN"] = EMBEDDED_TOKEN
    private = {"HOME": str(scratch), "TMPDIR": str(scratch), **FRUGAL}
    private["PYTHONUSERBASE"] = site.getuserbase()  # Or `pip install --user` would be sought in that home.
    workers = {"HOME": str(Path.home()), "GLOO_SOCKET_IFNAME": "lo" if psutil.LINUX else "lo0"}
    runtime_env = runtime_env | {"env_vars": runtime_env["env_vars"] | workers}
    others, before = set(psutil.Process().children(recursive=True)), os.environ.copy()
    for attempt in range(1, START_ATTEMPTS + 1):
        try:
            try:
                os.environ.update(private)
                cpus, folder = _permitted_cpus(), str(scratch)
                ray.init("local", num_cpus=cpus, include_dashboard=False, runtime_env=runtime_env, _temp_dir=folder)
            except Exception as error:  # On a busy machine, Ray's own start times out.
                if attempt == START_ATTEMPTS:
                    raise UserError(f"Ray did not start in {attempt} tries: {error}") from None
                notify("Ray did not start, and is tried again.")
                continue
            finally:
                for name in private:
                    del os.environ[name]
                os.environ.update({name: before[name] for name in private.keys() & before.keys()})
            yield
            return
        finally:
            _end_ray(set(psutil.Process().children(recursive=True)) - others)


def _end_ray(processes: set[psutil.Process]) -> None:
    """Ray leaves its workers to notice that it has gone, and knows nothing of a start that was interrupted."""
    _leave_ray()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs([process for process in processes if _is_alive(process)], timeout=1)


def _leave_ray() -> None:
    """Ray ends the process, with code 1 and no message, if one of its references is freed halfway through a shutdown.

    Tune leaves references in cycles, and MLflow's thread can start a collection at any moment.
    """
    gc.freeze()
    try:
        ray.shutdown()
    finally:
        gc.unfreeze()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _permitted_cpus() -> int | None:
    """Ray heeds a container's quota but not `taskset` or a batch system's affinity."""
    permitted = len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count()
    return None if permitted == os.cpu_count() else permitted


@contextmanager
def joined_ray(address: str, runtime_env: dict[str, Any]) -> Iterator[None]:
    if problem := _problem(address):
        remedy = "To run on this machine alone, unset RAY_ADDRESS and execution.address."
        raise UserError(f"{redact(f'Cannot use the Ray cluster at {address}: {problem}')} {remedy}")
    try:
        ray.init(address=address, runtime_env=runtime_env)
        yield
    finally:
        _leave_ray()


def _problem(address: str) -> str | None:
    """Tried in a process of its own, because Ray waits for minutes on an address that is wrong."""
    if "://" in address:
        return f"give the head's HOST:PORT (usually port 6379), not a URL. {ON_A_NODE}"
    if address != "auto":
        try:
            parts = urlsplit(f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError
            socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS).close()
        except ValueError:
            return "an address is HOST:PORT, or `auto`."
        except OSError as error:
            return f"nothing answers there ({error.strerror or error})."
    try:
        subprocess.run([sys.executable, "-c", JOIN, address], capture_output=True, timeout=JOIN_SECONDS, check=True)
    except (subprocess.TimeoutExpired, subprocess.CalledProcessError) as error:
        output = (error.stderr or b"").decode(errors="replace").strip()
        if "AuthenticationError" in output or "Unauthenticated" in output:
            remedy = "Set RAY_AUTH_TOKEN to the cluster's token, or RAY_AUTH_MODE=disabled if it was started that way."
            return f"its token is missing or wrong. {remedy}"
        if isinstance(error, subprocess.TimeoutExpired):
            return f"no Ray head answered within {JOIN_SECONDS} s. {ON_A_NODE}"
        return output.rpartition("\n")[2].rstrip(".") + f". {ON_A_NODE}"
    return None
