"""Running blocks on dask.distributed workers."""

import asyncio
import logging
import pickle
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import cloudpickle
from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from hemdag_dist.blocks import Result
from hemdag_dist.engine import remote
from hemdag_dist.engine.batch import WorkerJobs
from hemdag_dist.engine.runner import Runner
from hemdag_dist.errors import RunError

# Long enough that a scheduler keeps thousands of cores busy; short enough to lose without regret.
TASK_SECONDS = 2.0
MOST_BLOCKS = 1024
DECAY = 0.8  # of the moving averages, at each task


@dataclass
class BatchSize:
    """How many blocks go into one task, from the time and the bytes that earlier ones took."""

    most_bytes: int  # of the results of one task
    _blocks: float = 0.0
    _seconds: float = 0.0
    _bytes_a_block: float = 1.0
    _largest: int = 0

    def observe(self, n_blocks: int, seconds: float, n_bytes: int) -> None:
        self._blocks = DECAY * self._blocks + n_blocks
        self._seconds = DECAY * self._seconds + max(seconds, 1e-6)
        self._bytes_a_block = max(self._bytes_a_block, n_bytes / n_blocks)
        self._largest = max(self._largest, n_blocks)

    def batch(self, blocks_left: int, window: int) -> int:
        """The blocks for the next task. It grows by steps, and shrinks near the end.

        So all threads finish together.
        """
        if not self._blocks:
            return 1
        in_time = TASK_SECONDS * self._blocks / self._seconds
        most = min(in_time, self.room(), 4 * self._largest, blocks_left / window, MOST_BLOCKS)
        return max(int(most), 1)

    def room(self) -> float:
        """The blocks whose results may be fetched at once."""
        return self.most_bytes / self._bytes_a_block if self._blocks else 0

    def core_seconds(self, n_blocks: int) -> float | None:
        return n_blocks * self._seconds / self._blocks if self._blocks else None


log = logging.getLogger(__name__)

AHEAD = 3  # tasks in flight for each thread
POLL = 1.0  # seconds between counts of the workers
REMINDER = 60.0  # seconds between notices that there are none
RESULT_BYTES = 2**22  # a task holds more than one block only while their results stay below this
Pending = deque[tuple[Sequence[range], Future]]  # submitted tasks, each with its blocks
_AGAIN = "Run the same command again; a store keeps the blocks that are written"


class WorkerRunner(Runner):
    """Runs blocks on distributed workers.

    It submits through a sliding window, so the scheduler holds a few tasks however long the job.
    """

    def __init__(
        self, client: Client, memory: int, is_remote: bool, jobs: WorkerJobs | None = None
    ) -> None:
        self.client, self._jobs, self._entry = client, jobs, remote.entry()
        self._threads = sum(client.nthreads().values())
        self._polled, self._reminded = 0.0, -REMINDER
        self._core_seconds_left: float | None = None
        super().__init__(memory, jobs.most_threads if jobs else max(self._threads, 1), is_remote)
        self._on_every_worker()

    def check(self, probe: Callable[[], None]) -> None:
        work = cloudpickle.dumps(lambda _: probe())
        self._on_every_worker(uuid.uuid4().hex, work, [(0, 0)])

    def _on_every_worker(self, *arguments: object) -> None:
        """Check every worker. One that joins later meets the same checks in its first task."""
        with _explaining_failures():
            answers = self.client.run(self._entry, *arguments, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, Exception) and not _is_lost_worker(answer):
                raise RunError(f"worker {address}: {answer}")

    def _run(
        self,
        work: Callable[[range], Result],
        plan: Sequence[range],
        take: Callable[[range, Result], None],
    ) -> None:
        size, pending = BatchSize(min(RESULT_BYTES, self.memory // 8)), Pending()
        with _explaining_failures(), self._sharing(work, pending) as submit:
            sent = 0
            while sent < len(plan) or pending:
                self._core_seconds_left = size.core_seconds(len(plan) - sent)
                self._poll()
                window = AHEAD * max(self._threads, 1)
                while sent < len(plan) and len(pending) < window:
                    batch = plan[sent : sent + size.batch(len(plan) - sent, window)]
                    pending.append((batch, submit(batch)))
                    sent += len(batch)
                if _is_done_soon(pending[0][1]):
                    self._take_done(pending, size, take)

    def _take_done(self, pending: Pending, size: BatchSize, take: Callable[..., None]) -> None:
        """Fetch the first task's results, with those of the finished tasks behind it.

        A round trip for each would starve a cluster. Only the first can have failed, so the error
        is always that of the earliest block.
        """
        done = [pending.popleft()]
        room = size.room() - len(done[0][0])
        while pending and pending[0][1].status == "finished" and room >= len(pending[0][0]):
            room -= len(pending[0][0])
            done.append(pending.popleft())
        batches, tasks = zip(*done, strict=True)
        for batch, (seconds, pickled) in zip(batches, self._gather(tasks), strict=True):
            size.observe(len(batch), seconds, len(pickled))
            for rows, result in zip(batch, pickle.loads(pickled), strict=True):
                take(rows, result)

    def _gather(self, tasks: Sequence[Future]) -> list[tuple[float, bytes]]:
        """If their workers have just died, results come only once we have replaced the jobs."""
        fetch = self.client.gather(list(tasks), asynchronous=True)
        fetching = asyncio.run_coroutine_threadsafe(fetch, self.client.loop.asyncio_loop)
        while not wait([fetching], POLL).done:
            self._poll()
        return fetching.result()

    @contextmanager
    def _sharing(
        self, work: Callable[[range], Result], pending: Pending
    ) -> Iterator[Callable[[Sequence[range]], Future]]:
        """Yield the function that submits a task.

        `work` is one node that all tasks depend on. Unlike scattered data, it is never lost.
        """
        name = uuid.uuid4().hex
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = self.client.submit(bytes, cloudpickle.dumps(work), key=f"work-{name}")

        def submit(batch: Sequence[range]) -> Future:
            spans = [(rows.start, rows.stop) for rows in batch]
            return self.client.submit(self._entry, name, shared, spans, pure=False)

        try:
            yield submit
        finally:
            with suppress(Exception):  # the scheduler may be what failed
                self.client.cancel([shared, *(task for _, task in pending)])

    def _poll(self) -> None:
        """Now and then, count the workers and scale the batch jobs."""
        now = time.monotonic()
        if now - self._polled < POLL:
            return
        if self.client.status != "running":
            raise CommClosedError
        try:
            self._polled, self._threads = now, sum(self.client.nthreads().values())
        except OSError:
            raise CommClosedError from None
        if self._jobs:
            self._jobs.scale(self._core_seconds_left, has_workers=self._threads > 0)
        if not self._threads and now - self._reminded > REMINDER:
            self._reminded = now
            log.info("Waiting for workers")


def _is_done_soon(task: Future) -> bool:
    if not task.done():
        with suppress(TimeoutError):
            task.exception(timeout=POLL)
    return bool(task.done())


def _is_lost_worker(error: Exception) -> bool:
    return isinstance(error, CommClosedError) or "Timed out" in str(error)


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except KilledWorker:
        raise RunError(
            "workers died again and again on the same block, most likely for lack of memory. "
            "Lower --memory or give them more, and run the command again"
        ) from None
    except CancelledError, CommClosedError:
        raise RunError(f"the connection to the scheduler was lost. {_AGAIN}") from None
