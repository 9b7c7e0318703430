"""Schedulers: one for local workers, one for batch jobs, or somebody else's."""

import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import dask
from distributed import Client, LocalCluster, Scheduler, Security, performance_report
from distributed.utils import silence_logging_cmgr

from hemdag_dist.engine.batch import (
    CERTIFICATE,
    KEY,
    LOOPBACK,
    WORKER_ENVIRONMENT,
    ClusterConfig,
    WorkerJobs,
    make_job,
)
from hemdag_dist.engine.tls import patch_cluster, patch_ssl_sockets
from hemdag_dist.engine.where import Where
from hemdag_dist.engine.workers import WorkerRunner
from hemdag_dist.errors import InputError, RunError, format_install_advice

log = logging.getLogger(__name__)

SETTINGS = {
    # A worker that is pre-empted counts against every task that it held.
    "distributed.scheduler.allowed-failures": 10,
    "distributed.admin.system-monitor.gil.enabled": False,
    **{f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in WORKER_ENVIRONMENT.items()},
}
# Ctrl-C reaches local workers too. The client stops them; each would print a traceback.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def start_workers(where: Where) -> Iterator[WorkerRunner]:
    """A runner on Dask workers. Whatever is started here is stopped afterwards."""
    if where.performance_report:
        _require("--performance-report", "bokeh")
    patch_ssl_sockets()
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(SETTINGS))
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        if where.cluster:
            runner = _on_batch_jobs(ClusterConfig.read(where.cluster), where.memory, stack)
        else:
            address = where.scheduler or stack.enter_context(_local_workers(where.workers))
            client = stack.enter_context(_connect(address))
            runner = WorkerRunner(client, where.memory, is_remote=where.scheduler is not None)
        if runner.client.run_on_scheduler(_has_dashboard()):
            log.info("Dashboard: %s", runner.client.dashboard_link)
        if where.performance_report:
            stack.enter_context(runner.client.as_current())
            stack.enter_context(performance_report(where.performance_report, mode="inline"))
        yield runner


def _local_workers(n_workers: int | None) -> LocalCluster:
    # Whoever reaches a scheduler can run code on it, and `host` does not cover the dashboards.
    return _cluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host=LOOPBACK,
        scheduler_kwargs={"dashboard": sys.stderr.isatty() and find_spec("bokeh") is not None},
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        memory_limit=None,
        preload=[_IGNORE_CTRL_C],
    )


def _on_batch_jobs(config: ClusterConfig, memory: int, stack: ExitStack) -> WorkerRunner:
    """Jobs are submitted with the first block, so that bad input is refused without a wait."""
    _require("--cluster", "dask_jobqueue", *["cryptography"] * config.tls)
    config.folder.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=config.folder))  # only its owner may enter
    security = stack.enter_context(_keys(folder)) if config.tls else None
    cluster = stack.enter_context(_scheduler(config, security))
    client = stack.enter_context(_connect(cluster))
    log.info("Scheduler: %s. The jobs' logs: %s", cluster.scheduler_address, folder)
    make = partial(make_job, config, cluster.scheduler_address, folder)
    jobs = WorkerJobs(config, folder, make, lambda: list(cluster.scheduler.aliases))
    stack.callback(jobs.close)
    return WorkerRunner(client, min(memory, config.memory // config.cores), True, jobs)


def _scheduler(config: ClusterConfig, security: Security | None) -> LocalCluster:
    return _cluster(
        n_workers=0,
        host=None if config.interface else config.host or LOOPBACK,
        interface=config.interface,
        protocol="tls://" if security else "tcp://",
        security=security,
        scheduler_kwargs={"dashboard": find_spec("bokeh") is not None},
        dashboard_address=config.dashboard,
    )


def _cluster(**options: object) -> LocalCluster:
    try:
        return LocalCluster(silence_logs=logging.CRITICAL, **options)
    except (RuntimeError, ValueError) as error:
        cause = error.__cause__ and (error.__cause__.__cause__ or error.__cause__)
        raise RunError(f"the scheduler cannot start: {cause or error}") from None


@contextmanager
def _keys(folder: Path) -> Iterator[Security]:
    """TLS keys for this run. Scheduler, workers and client admit only those who hold them."""
    security = Security.temporary()
    try:
        for name, text in ((CERTIFICATE, security.tls_ca_file), (KEY, security.tls_worker_key)):
            (folder / name).touch(0o600)
            (folder / name).write_text(text)
        yield security
    finally:
        for name in (CERTIFICATE, KEY):
            (folder / name).unlink(missing_ok=True)


def _connect(scheduler: str | LocalCluster) -> Client:
    try:
        client = Client(scheduler, set_as_default=False)
        if client.scheduler.address.startswith("tls://"):
            patch_cluster(client)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise RunError(
            f"cannot reach the scheduler {scheduler}: {error}. Check the address, and for tls:// "
            "the certificates in Dask's configuration (distributed.comm.tls)"
        ) from None
    return client


def _has_dashboard() -> Callable[[Scheduler], bool]:
    """A question for the scheduler, sent as code: it need not have this package."""
    return lambda dask_scheduler: bool(dask_scheduler.http_application.applications)


def _require(flag: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"{flag} needs {missing[0]}: {format_install_advice('cluster')}")
