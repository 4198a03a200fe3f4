"""Runs gemmbench on a real two-node Ray cluster, and kills a node midway. Argument: a folder of inputs.

It must run in a network namespace of its own with loopback alone: even with usage reporting off, Ray's
head asks the cloud providers' metadata addresses where it is.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from gemmbench.cli import invoke
from processes import COMMAND, gone

if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.chdir(sys.argv[1])
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "XDG_CACHE_HOME": os.getcwd(),
        "HOME": os.getcwd(),
    }
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
    node |= {"include_log_monitor": False}
    head = {**node, "include_dashboard": False, "no_monitor": True}
    # By default a dead node is listed as alive for ten seconds more, and the next run would wait for it.
    head["_system_config"] = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        second = cluster.add_node(**node)
        flags = ["--providers", "torch,code/mine.py:Mine", "--ray", cluster.address]
        flags += ["--no-plots", "--cache", "hot", "--budget", "0.05"]
        assert not invoke(
            ["tune", "s.yaml", "--filter", "m=1,2", *flags, "--out", "tuned", "--tuning", "t.jsonl"]
        )

        with subprocess.Popen([*COMMAND, "run", "s.yaml", *flags, "--out", "killed"]) as run:
            # The provider holds both workers at M=5 and above, so each has a problem in hand when one dies.
            deadline = time.monotonic() + 120
            while len(list(Path().glob("waiting-*"))) < 2:
                assert run.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            Path("rows-meanwhile").write_text(Path("killed/results.csv").read_text())
            Path("code").rename("moved")  # the workers must be using the copy that was sent to them
            cluster.remove_node(second, allow_graceful=False)
            workers = [int(path.name.removeprefix("waiting-")) for path in Path().glob("waiting-*")]
            while not any(map(gone, workers)):  # the dead node leaves no process on its device
                assert time.monotonic() < deadline
                time.sleep(0.05)
            Path("go").touch()
        assert run.returncode == 0
        Path("moved").rename("code")

        lines = Path("killed/results.csv").read_text().splitlines(keepends=True)
        subprocess.run(["cp", "-r", "killed", "resumed"], check=True)
        Path("resumed/results.csv").write_text("".join(lines[:6]))
        assert not invoke(["run", "s.yaml", *flags, "--out", "resumed", "--resume"])
    finally:
        cluster.shutdown()
