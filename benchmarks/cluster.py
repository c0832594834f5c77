"""A two-node Ray cluster that can reach nothing outside itself, for tests and benchmarks.

`cluster.py ARGUMENTS` runs `python ARGUMENTS` in new namespaces: a network that has only loopback,
and a process tree that ends when it does. There, and only there, `two_nodes()` starts Ray.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SKIPPED = 77  # the exit status that ctest is told to take as a skip
UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this makes Ray use loopback, and not look for a route to the outside.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # It would judge by what the rest of the machine uses.
}


def is_isolated() -> bool:
    alone = [name for _, name in socket.if_nameindex()] == ["lo"]
    return alone and ENVIRONMENT.items() <= os.environ.items()


@contextmanager
def two_nodes() -> Iterator[Any]:
    """Start a head node and one more, and connect to them."""
    if not is_isolated():
        raise RuntimeError("Ray looks for outside addresses: run this under benchmarks/cluster.py")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=1, include_dashboard=False)
        cluster.add_node(num_cpus=1)
        ray.init(address=cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def run_isolated(arguments: list[str]) -> int:
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        print(f"Skipped: Ray needs a network namespace of its own, and {trial.stderr.strip()}")
        return SKIPPED
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks cloud metadata services where it is, even with reporting off.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | ENVIRONMENT | {"HOME": home, "RAY_TMPDIR": home}
        environment.pop("RAY_ADDRESS", None)
        # The shell is process 1, which must reap the workers that are killed.
        command = [*UNSHARE, "sh", "-c", '"$@"; exit', "sh", sys.executable, *arguments]
        return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(run_isolated(sys.argv[1:]))
