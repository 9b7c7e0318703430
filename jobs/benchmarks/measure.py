"""What the benchmarks share: timing, peak memory, and tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

HEMDAG = (sys.executable, "-m", "hemdag_dist")

# A child's peak memory starts at its parent's, so a fresh, small process starts the command.
_WATCHER = """
import os, resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.run(sys.argv[2:]).returncode
seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
os.write(int(sys.argv[1]), f"{seconds} {peak}".encode())
sys.exit(status)
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # the peak resident memory of the largest process
    stdout: str


class Row(NamedTuple):
    """One measurement beside its baseline."""

    work: str
    size: str
    seconds: float
    baseline: str
    baseline_seconds: float
    megabytes: float | str = ""

    @classmethod
    def of(cls, work: str, size: str, usage: Usage, baseline: str, seconds: float) -> Row:
        return cls(work, size, usage.seconds, baseline, seconds, usage.megabytes)

    def cells(self) -> dict[str, object]:
        ratio = self.seconds / self.baseline_seconds
        shown = ratio if not ratio < 0.01 else f"1 / {1 / ratio:,.0f}"
        names = ("work", "size", "s", "baseline", "its s", "ratio", "peak MB")
        return dict(zip(names, (*self[:5], shown, self.megabytes), strict=True))


def processor() -> str:
    """Its name, and the widest vectors that the kernels are compiled for."""
    from llvmlite import binding
    from numba import config

    name, host = binding.get_host_cpu_name(), binding.get_host_cpu_features()
    widths = {"avx512f": "AVX-512", "avx2": "AVX2", "neon": "NEON"}
    vectors = next((one for flag, one in widths.items() if host.get(flag)), "no wide vectors")
    forced = f"; kernels compiled for {config.CPU_NAME}" if config.CPU_NAME else ""
    return f"{os.cpu_count()} cores of {name} with {vectors}{forced}"


def best_of(repeats: int, work: Callable[[], object]) -> float:
    """The least wall time in seconds. Noise only ever adds time."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def run_process(*command: object, env: Mapping[str, str] | None = None) -> Usage:
    """Run a command that must succeed, with `env` added to the environment."""
    read, write = os.pipe()
    watched = [sys.executable, "-S", "-c", _WATCHER, str(write), *map(str, command)]
    options: dict[str, Any] = {"env": {**os.environ, **(env or {})}, "pass_fds": [write]}
    done = subprocess.run(watched, stdout=subprocess.PIPE, text=True, check=True, **options)
    os.close(write)
    with open(read) as report:
        seconds, peak = map(float, report.read().split())
    return Usage(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), done.stdout)


def least_of(repeats: int, *command: object) -> Usage:
    """The quickest of some runs of a command."""
    return min(run_process(*command) for _ in range(repeats))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """As Markdown, with numbers to three significant figures."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_cell(row.get(name, "")) for name in columns] for row in rows]
    for line in (columns, ["---"] * len(columns), *cells):
        print(f"| {' | '.join(line)} |")
    print(flush=True)


def _cell(value: Any) -> str:
    if isinstance(value, float) and abs(value) < 999.5:
        return f"{value:.3g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else str(value)
