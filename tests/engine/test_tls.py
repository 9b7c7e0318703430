"""Dask over TLS, with real processes on loopback and no batch system."""

import os
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dask
from distributed import Security

from hemdag_dist.engine import Where, start
from hemdag_dist.io.store import Store
from tests.cluster.processes import DASK, HEMDAG, Processes, free_ports, is_open, until
from tests.engine.study import CELLS, save


def test_a_worker_joins_a_batch_cluster(tmp_path):
    """In a subprocess, since an earlier test may have patched `ssl` in this process."""
    commands = {
        "sbatch": 'setsid bash -c "$(cat "$1")" >/dev/null 2>&1 &\necho $!',
        "scancel": 'kill -KILL -- "-$1"',
    }
    for name, script in commands.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "cluster.toml").write_text(
        'system = "slurm"\ncores = 1\nmemory = "1GB"\nwalltime = "00:05:00"\njobs = 1\n'
    )
    save(tmp_path / "flat.zarr")
    result = subprocess.run(
        [*HEMDAG, "convert", "flat.zarr", "-o", "out.zarr", "--cluster", "cluster.toml"],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    assert "Scheduler: tls://127.0.0.1" in result.stderr
    assert (Store.open(str(tmp_path / "out.zarr")).read(range(len(CELLS))) == CELLS).all()


def test_a_failed_write_breaks_no_other_connection_in_any_process(tmp_path):
    security = Security.temporary()
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    certificate.write_text(security.tls_ca_file)
    key.write_text(security.tls_worker_key)

    def connect_pair():
        server = security.get_listen_args("worker")["ssl_context"]
        client = security.get_connection_args("worker")["ssl_context"]
        server_socket, client_socket = socket.socketpair()
        with ThreadPoolExecutor(1) as pool:
            accepted = pool.submit(server.wrap_socket, server_socket, server_side=True)
            return client.wrap_socket(client_socket), accepted.result()

    def read_after_failed_write():
        """The error of a read on an idle connection, after a write to a closed one."""
        (idle, idle_peer), (broken, broken_peer) = connect_pair(), connect_pair()
        broken_peer.close()
        with idle, idle_peer, broken:
            idle_peer.setblocking(False)
            with suppress(OSError):
                broken.send(b"x")
            try:
                idle_peer.recv(1)
            except OSError as error:
                return type(error)

    (port,) = free_ports(1)
    address = f"tls://127.0.0.1:{port}"
    options = ["--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
    options += ["--host", "127.0.0.1", "--protocol", "tls"]
    options += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker_command = (*DASK, "worker", address, "--nthreads", 1, *options)
    credentials = {"ca-file": certificate, "client.cert": certificate, "client.key": key}
    config = {f"distributed.comm.tls.{name}": str(path) for name, path in credentials.items()}
    with Processes(tmp_path) as processes, dask.config.set(config):
        processes.start(*DASK, "scheduler", "--port", port, *options)
        processes.start(*worker_command)
        until(lambda: is_open(port))
        with start(Where(scheduler=address)) as runner:
            client = runner.client
            processes.start(*worker_command)  # joins after the client
            client.wait_for_workers(2, timeout=120)
            errors = [
                read_after_failed_write(),
                client.run_on_scheduler(read_after_failed_write),
                *client.run(read_after_failed_write).values(),
                *client.run(read_after_failed_write, nanny=True).values(),
            ]
    assert errors == [ssl.SSLWantReadError] * 6
