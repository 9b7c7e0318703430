"""Writing a map's blocks into a store: resumably, or as the parts of an array job."""

import errno
import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from hemdag_dist.blocks import Plan, Produce, dense
from hemdag_dist.engine.runner import Runner
from hemdag_dist.errors import InputError, RunError
from hemdag_dist.io.store import Layout, StoreWriter, files
from hemdag_dist.io.store.layout import NEW, DamagedError, check_version, read_attributes
from hemdag_dist.io.store.reader import spans
from hemdag_dist.io.store.writer import Draft, Receipt, read_note

# Array jobs: one command, run as a plan, many parts and a last step, with no scheduler.
#
# Each step runs the command up to where it writes its store, and does its own share of that.

PLAN = "plan.json"


@dataclass(frozen=True)
class ArrayPlan:
    """The command that an array job runs, as `hemdag parts plan` keeps it in the store."""

    arguments: list[str]  # of `hemdag`
    folder: str  # that its relative paths start from
    n_parts: int

    @classmethod
    def read(cls, url: str) -> ArrayPlan:
        url = files.absolute(url)
        for place in (url + NEW, url):
            if attributes := read_attributes(place):
                check_version(place, attributes)
                if noted := read_note(place, attributes.get("job", ""), PLAN):
                    return cls(**noted)
        if attributes.get("complete"):
            raise InputError(f"{url} is finished already")
        raise InputError(f"{url} has no plan. Make one with `hemdag parts plan`")


@dataclass(frozen=True)
class ArrayStep:
    """One step of an array job: the planning, one part, or (with neither) the last step."""

    url: str
    plan: ArrayPlan
    is_planning: bool = False
    part: int | None = None

    def __post_init__(self) -> None:
        if self.part is not None and not 0 <= self.part < self.plan.n_parts:
            raise InputError(f"{self.url} has parts 0 to {self.plan.n_parts - 1}, not {self.part}")

    def record(self, draft: Draft) -> None:
        draft.note(PLAN, asdict(self.plan))

    def share(self, n_blocks: int) -> range:
        """This part's blocks: those b for which b × n_parts // n_blocks is its number."""
        part, n_parts = self.part or 0, self.plan.n_parts
        return range(-(-part * n_blocks // n_parts), -(-(part + 1) * n_blocks // n_parts))

    def advice(self, missing: list[int], n_blocks: int) -> str:
        parts = sorted({number * self.plan.n_parts // n_blocks for number in missing})
        return f"Run these parts again: {','.join(spans(parts))}"


class StepDone(Exception):
    """Ends the command early. Its argument is the step's summary."""


_STEP: ContextVar[ArrayStep | None] = ContextVar("step", default=None)


@contextmanager
def only(step: ArrayStep) -> Iterator[None]:
    """A context in which writing the store `step.url` does just that step."""
    token = _STEP.set(step)
    try:
        yield
    finally:
        _STEP.reset(token)


def current_step(url: str) -> ArrayStep | None:
    step = _STEP.get()
    return step if step and step.url == url else None


log = logging.getLogger(__name__)

RECEIPTS = 256  # read by one task


def write_store(
    runner: Runner, produce: Produce, layout: Layout, url: str, force: bool = False
) -> Counter[str]:
    """Write the blocks of `produce` as a store, a chunk each, and return the sum of their counts.

    A store that an earlier run began with the same `layout` is continued; its blocks count too.
    """
    url = files.absolute(url)
    step = current_step(url)
    with (
        _naming_a_full_disk(url),
        files.lock(url, shared=step is not None and step.part is not None),
    ):
        writer = StoreWriter(url, layout, force)
        counts = writer.counts_if_complete()
        if counts is None:
            fill = partial(_fill, runner, produce, layout.block_rows)
            draft = _take_step(step, writer, fill) if step else _write_all(writer, fill)
            counts = _seal(runner, draft, step)
        writer.publish()
    return counts


def _write_all(writer: StoreWriter, fill: Callable[..., int]) -> Draft:
    found = writer.find()
    draft = found or writer.begin()
    try:
        kept = fill(draft, range(draft.n_blocks), is_resumed=found is not None)
    except InputError as error:
        # Once the input is mended it is another job, which this draft would stand in the way of.
        if not (found or isinstance(error, DamagedError)):
            writer.discard()
        raise
    if found:
        log.info("Continued %s: %d of %d blocks were there", writer.url, kept, draft.n_blocks)
    return draft


def _take_step(step: ArrayStep, writer: StoreWriter, fill: Callable[..., int]) -> Draft:
    """Do one step of an array job. All but the last end the command, with `StepDone`."""
    draft = writer.find()
    if step.is_planning:
        draft = draft or writer.begin()
        step.record(draft)
        raise StepDone({"parts": step.plan.n_parts, "blocks": draft.n_blocks})
    if draft is None:
        raise InputError(f"the inputs of {writer.url} have changed since the plan. Plan again")
    if step.part is not None:
        share = step.share(draft.n_blocks)
        kept = fill(draft, share, is_resumed=True)
        raise StepDone({"part": step.part, "blocks": len(share), "blocks_kept": kept})
    return draft


def _fill(
    runner: Runner, produce: Produce, most_rows: int, draft: Draft, numbers: range, is_resumed: bool
) -> int:
    """Write these blocks, and return how many of them were there already."""
    size, kept = draft.chunks.chunk_rows, Counter[bool]()
    plan = Plan(min(numbers.stop * size, draft.n_proteins), size, numbers.start * size)
    runner.check(draft.check_visible)
    work = partial(_write_block, produce, most_rows, draft, is_resumed)
    runner.each(work, plan, lambda was_there: kept.update([was_there]), "proteins")
    return kept[True]


def _write_block(
    produce: Produce, most_rows: int, draft: Draft, is_resumed: bool, rows: range
) -> bool:
    number = rows.start // draft.chunks.chunk_rows
    if is_resumed and draft.receipt(number, verify=True):
        return True
    # In several pieces only if this run has less memory than the one that began the store.
    pieces, counts = [], Counter[str]()
    for part in Plan(rows.stop, most_rows, rows.start):
        block, counted = produce(part)
        pieces.append(dense(block))
        counts.update(counted)
    draft.write(number, pieces[0] if len(pieces) == 1 else np.concatenate(pieces), counts)
    return False


def _seal(runner: Runner, draft: Draft, step: ArrayStep | None) -> Counter[str]:
    """Mark the store complete, if every chunk is still the one that its receipt names."""
    digest, counts, missing = hashlib.sha256(), Counter[str](), list[int]()

    def add(receipts: dict[int, Receipt | None]) -> None:
        for number, receipt in receipts.items():
            if receipt is None:
                missing.append(number)
            else:
                digest.update(bytes.fromhex(receipt.checksum))
                counts.update(receipt.counts)

    runner.each(partial(_receipts, draft), Plan(draft.n_blocks, RECEIPTS), add, "blocks checked")
    if missing:
        advice = step.advice(missing, draft.n_blocks) if step else "Run the same command again"
        raise RunError(f"{draft.url} lacks {len(missing):,} of {draft.n_blocks:,} blocks. {advice}")
    draft.complete(digest.hexdigest(), counts)
    return counts


def _receipts(draft: Draft, numbers: range) -> dict[int, Receipt | None]:
    return {number: draft.receipt(number) for number in numbers}


@contextmanager
def _naming_a_full_disk(url: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"{url} cannot be written: {error.strerror}. Make room and run the same command "
            "again; the blocks that are written are kept"
        ) from None
