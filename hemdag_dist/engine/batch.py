"""Workers as batch jobs: the `--cluster` file, the job script, and the jobs in the queue."""

import asyncio
import logging
import math
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Literal, Self

from dask.utils import parse_bytes
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from hemdag_dist.errors import InputError, RunError, unknown_choice
from hemdag_dist.io.source import Source

if TYPE_CHECKING:
    from dask_jobqueue.core import Job
    from pydantic_core import ErrorDetails

LOOPBACK = "127.0.0.1"


def _seconds(clock: object) -> int:
    days, _, rest = str(clock).rpartition("-")
    parts = [days or "0", *rest.split(":")]
    if len(parts) != 4 or not all(map(str.isdecimal, parts)):
        raise ValueError('give hours, minutes and seconds, such as "04:00:00"')
    return sum(int(part) * unit for part, unit in zip(parts, (86400, 3600, 60, 1), strict=True))


def _bytes(size: object) -> int:
    with suppress(OverflowError):
        if str(size)[-1:].isalpha():
            return int(parse_bytes(str(size)))
    raise ValueError('give a size with its unit, such as "32GB"')


Seconds = Annotated[int, BeforeValidator(_seconds)]
Word = Annotated[str, Field(pattern=r"^[^\s'\"]+$")]


class ClusterConfig(BaseModel, extra="forbid", frozen=True):
    """The content of a `--cluster` file. docs/clusters.md explains each key."""

    system: Annotated[
        Literal["slurm", "pbs", "sge", "lsf"], BeforeValidator(lambda name: str(name).lower())
    ]
    cores: int = Field(ge=1)
    memory: Annotated[int, BeforeValidator(_bytes), Field(ge=2**27)]
    walltime: Seconds = Field(ge=60)
    jobs: int = Field(ge=1)
    min_jobs: int | None = Field(None, ge=1)
    processes: int = Field(1, ge=1)
    queue: Word | None = None
    account: Word | None = None
    resources: Word | None = None
    parallel_environment: Word = "smp"
    directives: list[str] = []
    prologue: list[str] = []
    python: str = sys.executable
    folder: Path = Path("hemdag-jobs")
    interface: Word | None = None
    host: Word | None = None
    dashboard: str = f"{LOOPBACK}:0"
    tls: bool = True
    wait: Seconds = 24 * 3600

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.cores % self.processes:
            raise ValueError("cores must be a multiple of processes")
        if (self.min_jobs or 1) > self.jobs:
            raise ValueError("min_jobs must not exceed jobs")
        if self.interface and self.host:
            raise ValueError("give interface or host, not both")
        if self.resources and self.system not in ("pbs", "sge"):
            raise ValueError("resources is for PBS and SGE; use directives")
        if "parallel_environment" in self.model_fields_set and self.system != "sge":
            raise ValueError("parallel_environment is for SGE")
        return self

    @property
    def is_loopback(self) -> bool:
        return self.interface is None and self.host in (None, LOOPBACK, "localhost")

    @classmethod
    def read(cls, path: str) -> ClusterConfig:
        """Read it from a TOML file, to which its `folder` is relative."""
        try:
            config = cls.model_validate(Source(path).toml())
        except ValidationError as error:
            raise InputError(f"{path}: {'; '.join(map(_explain, error.errors()))}") from None
        folder = (Path(path).parent / config.folder.expanduser()).resolve()
        return config.model_copy(update={"folder": folder})


def _explain(fault: ErrorDetails) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return str(unknown_choice("key", key, ClusterConfig.model_fields))
    message = fault["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


# dask-jobqueue joins words into its scripts as they are, so every word is quoted here.

# Dask's own setting for glibc makes a worker fault in fresh pages for every block.
WORKER_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}

CERTIFICATE, KEY = "certificate.pem", "key.pem"


def make_job(config: ClusterConfig, scheduler: str, folder: Path, name: str) -> Job:
    """A job of workers, not yet submitted. It leaves `name`.log and `name`.ended in `folder`."""
    ended = f"touch {quote(str(folder / f'{name}.ended'))}"
    logged = f"exec >>{quote(str(folder / f'{name}.log'))} 2>&1"
    exports = (f"export {key}={value}" for key, value in WORKER_ENVIRONMENT.items())
    keywords, directives = _system_options(config)
    return _job_class(config.system)(
        scheduler=quote(scheduler),
        name=name,
        job_name="hemdag",
        cores=config.cores,
        memory=config.memory,
        processes=config.processes,
        queue=config.queue,
        python=quote(config.python),
        shebang="#!/usr/bin/env bash",
        death_timeout=60,
        job_extra_directives=["-o /dev/null", "-e /dev/null", *directives, *config.directives],
        job_script_prologue=[logged, f"trap {quote(ended)} EXIT", *exports, *config.prologue],
        worker_extra_args=[quote(word) for word in _worker_options(config, folder)],
        **keywords,
    )


def lifetime(walltime: int) -> tuple[int, int]:
    """When workers retire, give or take the second figure, so that they do not all go at once."""
    margin = min(max(walltime // 10, 30), 300)
    return walltime - margin, margin // 5


def _worker_options(config: ClusterConfig, folder: Path) -> list[str]:
    seconds, stagger = lifetime(config.walltime)
    options = ["--lifetime", f"{seconds}s", "--lifetime-stagger", f"{stagger}s"]
    options += ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    # Blocks are sized to the job's memory. Near its own limit Dask would pause a worker for good.
    options += ["--memory-limit", "0", "--protocol", "tls" if config.tls else "tcp"]
    if config.is_loopback:
        options += ["--host", LOOPBACK]
    elif config.interface:
        options += ["--interface", config.interface]
    if config.tls:
        for flag, name in (("ca-file", CERTIFICATE), ("cert", CERTIFICATE), ("key", KEY)):
            options += [f"--tls-{flag}", str(folder / name)]
    return options


def _system_options(config: ClusterConfig) -> tuple[dict[str, object], list[str]]:
    """dask-jobqueue's keywords for this batch system, and the directives that it leaves out."""
    minutes, seconds = divmod(config.walltime, 60)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if config.system == "lsf":
        return {"walltime": clock[:-3], "project": config.account, "use_stdin": True}, []
    if config.system == "sge":
        return {"walltime": clock, "project": config.account}, _sge_directives(config)
    keywords: dict[str, object] = {"walltime": clock, "account": config.account}
    if not config.resources:
        return keywords, []
    # A `resource_spec` takes the place of PBS's request for cores and memory.
    if re.search(r"\b(select|nodes|ncpus|procs|[pv]*mem)=", config.resources):
        return keywords | {"resource_spec": config.resources}, []
    return keywords, [f"-l {config.resources}"]


def _sge_directives(config: ClusterConfig) -> list[str]:
    """Cores and memory, unless the file asks for them in its site's own words."""
    directives = ["-S /bin/bash"]  # SGE need not heed the script's first line
    if config.resources:
        directives.append(f"-l {config.resources}")
    given = " ".join([*directives, *config.directives])
    if config.cores > 1 and not re.search(r"-pe\s", given):
        directives.append(f"-pe {config.parallel_environment} {config.cores}")
    if not re.search(r"\b(?!\w*(gpu|cuda))\w*(mem\w*|_data|_rss|virtual_free|vf)=", given):
        # SGE counts memory for each slot.
        directives.append(f"-l mem_free={math.ceil(config.memory / config.cores / 2**20)}M")
    return directives


def _job_class(system: str) -> Callable[..., Job]:
    # Importing dask_jobqueue makes Ctrl-C exit with status 0, as if the run had succeeded.
    ours = signal.getsignal(signal.SIGINT)
    from dask_jobqueue import lsf, pbs, sge, slurm

    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, ours)
    classes = {"slurm": slurm.SLURMJob, "pbs": pbs.PBSJob, "sge": sge.SGEJob, "lsf": lsf.LSFJob}
    return classes[system]


log = logging.getLogger(__name__)

JOB_SECONDS = 60  # an adaptive cluster asks for a job for each such stretch of work that is left
MOST_FAILURES = 3  # in a row, and for each job that is asked for
GRACE = 20.0  # seconds for a worker that was killed to be started again by its own job
MOST_SUBMISSIONS = 20  # in one call of `scale`, so that results are not kept waiting


class WorkerJobs:
    """Keeps the wanted number of worker jobs in the batch system's queue.

    A job has ended once it has left its `.ended` file in `folder`, or its workers have stayed away.
    `make(name)` gives a dask-jobqueue job, and `connected()` the names of the scheduler's workers.
    """

    def __init__(
        self,
        config: ClusterConfig,
        folder: Path,
        make: Callable[[str], Job],
        connected: Callable[[], Iterable[object]],
    ) -> None:
        self.most_threads: int = config.jobs * config.cores
        self._config, self._folder, self._make, self._connected = config, folder, make, connected
        self._jobs: dict[str, Job] = {}
        self._seen: dict[str, float] = {}
        self._n_submitted = self._n_failed = 0
        self._idle_since: float | None = None
        self._next_submission = 0.0

    def scale(self, core_seconds_left: float | None, has_workers: bool) -> None:
        """Replace the jobs that have ended, and submit or cancel as the work that is left asks."""
        now = time.monotonic()
        self._seen |= {name.partition("-")[0]: now for name in map(str, self._connected())}
        self._clear_ended(now)
        self._check_timeout(now, has_workers)
        wanted = self._wanted(core_seconds_left)
        for name in [name for name in self._jobs if name not in self._seen][::-1]:
            if len(self._jobs) > wanted:
                self._cancel(name)
        for _ in range(min(wanted - len(self._jobs), MOST_SUBMISSIONS)):
            if now >= self._next_submission:
                self._submit()

    def close(self) -> None:
        for name in list(self._jobs):
            self._cancel(name)

    def _wanted(self, core_seconds_left: float | None) -> int:
        least = self._config.min_jobs or self._config.jobs
        needed = math.ceil((core_seconds_left or 0) / (self._config.cores * JOB_SECONDS))
        return int(min(max(needed, least), self._config.jobs))

    def _clear_ended(self, now: float) -> None:
        marked = {mark.stem for mark in self._folder.glob("*.ended")}
        for name in list(self._jobs):
            if name in marked or now - self._seen.get(name, now) > GRACE:
                self._cancel(name)
                self._n_failed = 0 if name in self._seen else self._n_failed + 1
                if self._n_failed >= MOST_FAILURES * len(self._jobs) + MOST_FAILURES:
                    raise self._start_error(name)

    def _check_timeout(self, now: float, has_workers: bool) -> None:
        if has_workers:
            self._idle_since, self._n_failed = None, 0
        elif self._idle_since is None:
            self._idle_since = now
        elif now - self._idle_since > self._config.wait:
            raise RunError(
                f"no worker has come in {self._config.wait:,} seconds. Look at the queue and at "
                f"the logs in {self._folder}, or raise `wait` in the cluster's file"
            )

    def _submit(self) -> None:
        name = f"job{self._n_submitted}"
        self._n_submitted += 1
        job = self._make(name)
        try:
            asyncio.run(job.start())
        except (RuntimeError, ValueError, OSError) as error:
            reason = str(error).rpartition("stderr:")[2].strip()
            refusal = f"{job.submit_command} did not take the job: {reason}"
            if self._n_submitted == 1:
                raise RunError(refusal) from None
            # Most likely a limit on jobs in the queue: carry on with those that are in it.
            log.info("%s", refusal)
            self._next_submission = time.monotonic() + JOB_SECONDS
        else:
            self._jobs[name] = job

    def _cancel(self, name: str) -> None:
        asyncio.run(self._jobs.pop(name).close())

    def _start_error(self, name: str) -> RunError:
        path = self._folder / f"{name}.log"
        lines = path.read_text(errors="replace").splitlines() if path.exists() else []
        hint = " If they run on other machines, set `interface` or `host` in the cluster's file."
        return RunError(
            f"jobs keep ending before their workers connect.{hint * self._config.is_loopback} "
            f"{path} ends with: {' / '.join(lines[-3:])}"
        )
