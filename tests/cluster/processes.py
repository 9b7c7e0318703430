"""Starting processes on loopback, waiting for them, and leaving none behind."""

import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

HEMDAG = (sys.executable, "-m", "hemdag_dist")
DASK = (sys.executable, "-m", "dask")

# In a mount namespace of its own: $1 and $2 stay writable, and nothing else on the root does.
# The user keeps the right to read, since the checkout may lie in root's home.
CONTAINER = """
mount --bind "$1" "$1" && mount --bind "$2" "$2" && mount -o remount,bind,ro / && user=$3 &&
shift 3 && exec setpriv --reuid "$user" --regid "$user" --clear-groups \
  --inh-caps +dac_read_search --ambient-caps +dac_read_search "$@"
"""


def confined(user, data, scratch):
    """The words that run a command as a container would, with two folders that it may write."""
    return ("unshare", "--mount", "sh", "-c", CONTAINER, "sh", data, scratch, user)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def until(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def family(pid):
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def listening_on(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses |= {
                one.laddr.ip for one in process.net_connections() if one.status == "LISTEN"
            }
    return {address.removeprefix("::ffff:") for address in addresses}


class Processes:
    """Each one's output goes to a file in `folder`. On leaving, all are killed, children too."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def start(self, *command, **options):
        log = self.folder / f"process-{len(self.started)}.log"
        with log.open("w") as file:
            words = list(map(str, command))
            process = subprocess.Popen(words, stdout=file, stderr=file, **options)
        process.log = log
        self.started.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.started):
            if process.poll() is None:
                kill(family(process.pid))
                process.wait()


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def ends_with(process, status=0, seconds=180):
    """Its output."""
    assert process.wait(seconds) == status, process.log.read_text()
    return process.log.read_text()
