"""Many genomes in one run: `--each` makes a job of every input, and a task of every job.

A genome's job is the command's own workflow on its files alone, so ids that two genomes share never
meet. Beside each output a receipt keeps what it was made from, and its summary, for a rerun.
"""

import hashlib
import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

from hemdag_dist.blocks import Plan
from hemdag_dist.engine import Where, start
from hemdag_dist.engine.progress import without_progress
from hemdag_dist.errors import InputError, without_secrets
from hemdag_dist.io.bounds import BoundsSource
from hemdag_dist.io.genomes import FOLDER, Genome, find_genomes, is_pattern, read_genome_taxa
from hemdag_dist.io.importing import digests
from hemdag_dist.io.ontologies import OntologySource
from hemdag_dist.io.saving import check_table_target, resolve_path, save_json, save_table
from hemdag_dist.io.source import Source, expand
from hemdag_dist.io.store import files, is_store
from hemdag_dist.ontology import Dag
from hemdag_dist.version import __version__
from hemdag_dist.workflows.inputs import Inputs, open_ontology
from hemdag_dist.workflows.output import Output, check_options, output_files

log = logging.getLogger(__name__)

SummaryRow = dict[str, object]  # a genome's line of the summary table

RECEIPTS = ".hemdag"  # a folder beside the outputs; docs/outputs.md describes its files
RECEIPT_FORMAT, RECEIPT_VERSION = "hemdag-receipt", 2
SUMMARY_RECEIPT_HEAD = {"format": "hemdag-summary-receipt", "version": 1}
# The options that hold a path, which may have a placeholder.
_PATHS = (
    *("gff", "ia", "ia_from", "slim", "dropped_ids", "id_map"),
    *("known", "exclude_terms", "taxon_map", "taxonomy"),
)
# Those whose file lists protein ids, which mean another protein in each genome.
_PER_GENOME = ("known", "gff", "id_map", "taxon_map")


@dataclass(frozen=True)
class EachJob:
    """The workflow and the options that all genomes of a run with `--each` share.

    `workflow(inputs=, output=, bounds=)` returns a summary.
    """

    workflow: Callable[..., Mapping[str, object]]
    inputs: Inputs
    output: Output
    bounds: BoundsSource
    settings: Mapping[str, object]  # all flags that decide an output, by name
    taxa: Mapping[Genome, str] | None = None
    directory: str = ""  # that relative paths start from, for workers that have another


def run_each(each: EachJob, summary_path: str | None = None) -> list[SummaryRow]:
    """Do what is missing, and return a row for each genome. One that fails stops no other."""
    inputs, output = each.inputs, each.output
    genomes = find_genomes([str(path) for path in inputs.paths])
    _check(each, genomes, summary_path)
    if isinstance(inputs.ontology, OntologySource) and inputs.ontology.path:
        inputs = replace(inputs, ontology=open_ontology(inputs.ontology))
    settings = dict(each.settings)
    if isinstance(inputs.ontology, Dag):
        settings["ontology"] = inputs.ontology.digest
    if isinstance(output.taxon_map, str) and not is_pattern(output.taxon_map):
        each = replace(each, taxa=read_genome_taxa(output.taxon_map, genomes, output.path))
        del settings["taxon_map"]  # only a genome's own row decides its output
    rows, shown = list[SummaryRow](), dict[str, object]()
    with start(inputs.where) as runner:
        threads = max(runner.slots // len(genomes), 1) if inputs.where.is_threads else 1
        each = replace(
            each,
            inputs=replace(inputs, where=Where(threads, memory=runner.memory)),
            settings={name: _by_content(name, value) for name, value in settings.items()},
            directory="" if inputs.where.is_threads else os.getcwd(),
        )
        work = partial(_run_genome, each, genomes)
        runner.each(work, Plan(len(genomes), 1), partial(_report, rows, shown), "genomes")
    if summary_path:
        header = list(dict.fromkeys(key for row in rows for key in row if key != "error"))
        header.append("error")
        save_table(summary_path, header, ([row.get(key) for key in header] for row in rows))
        receipt = {"sha256": Source(summary_path).digest(), "outputs": _list_outputs(each, genomes)}
        save_json(_get_receipt_path(summary_path), SUMMARY_RECEIPT_HEAD | receipt)
    return rows


def _check(each: EachJob, genomes: list[Genome], summary_path: str | None) -> None:
    """What is wrong for all genomes is said once, before any work."""
    for flag, pattern in {"-o": each.output.path, "--dropped-ids": each.output.dropped_ids}.items():
        if pattern and not is_pattern(pattern):
            raise InputError(f"with --each, {flag} needs {{name}} in it, as 'out/{{name}}.tsv' has")
    _refuse_shared_files(each, genomes)
    check_options(_fill_output(each.output, genomes[0]))
    inputs = _list_inputs(each, genomes)
    owners = {resolve_path(path): f"an input, {path}" for path in inputs}
    outputs = []
    for genome in genomes:
        for path in output_files(_fill_output(each.output, genome)):
            if owner := owners.get(resolved_path := resolve_path(path)):
                raise InputError(
                    f"{path} would be the output of {genome.paths[0]}, and is {owner}. Write to "
                    "another folder; {folder} tells apart inputs that have the same name"
                )
            owners[resolved_path] = f"that of {genome.paths[0]}"
            outputs.append(path)
    if summary_path:
        may_replace = each.output.force or _is_own_summary(summary_path, each, genomes)
        check_table_target(summary_path, may_replace, [*inputs, *each.inputs.files(), *outputs])


def _refuse_shared_files(each: EachJob, genomes: list[Genome]) -> None:
    for name in _PER_GENOME:
        pattern = each.settings.get(name)
        # Without a placeholder, --taxon-map is the table of genomes.
        if not isinstance(pattern, str) or (name == "taxon_map" and not is_pattern(pattern)):
            continue
        path, genome_count = Counter(genome.fill(pattern) for genome in genomes).most_common(1)[0]
        if genome_count > 1:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(
                f"with --each, {flag} {path} would apply to {genome_count:,} genomes, whose "
                f"proteins may have the same ids. Give each its own file with {{name}}, as in "
                f"{flag} '{name}/{{name}}{PurePosixPath(without_secrets(path)).suffix}'"
            )


def _fill_output(output: Output, genome: Genome) -> Output:
    dropped_ids = output.dropped_ids and genome.fill(output.dropped_ids)
    return replace(output, path=genome.fill(output.path), dropped_ids=dropped_ids)


def _list_inputs(each: EachJob, genomes: list[Genome]) -> list[str]:
    """The paths that any genome's job reads."""
    # The workflow holds some files, such as --params and a model, that only the settings show.
    patterns = [value for value in each.settings.values() if isinstance(value, str)]
    patterns = [value for value in patterns if os.path.isfile(value) or is_pattern(value)]
    patterns += [*each.output.files(), *each.bounds.files()]
    paths = {genome.fill(pattern) for pattern in patterns for genome in genomes}
    return sorted(paths.union(*(genome.paths for genome in genomes)))


def _list_outputs(each: EachJob, genomes: list[Genome]) -> list[str]:
    return [without_secrets(genome.fill(each.output.path)) for genome in genomes]


def _is_own_summary(path: str, each: EachJob, genomes: list[Genome]) -> bool:
    """Whether an earlier run wrote it, it is unchanged, and this run covers all of its rows."""
    receipt = _read_json_object(_get_receipt_path(path))
    return (
        SUMMARY_RECEIPT_HEAD.items() <= receipt.items()
        and Source(path).exists()
        and receipt.get("sha256") == Source(path).digest()
        and set(receipt.get("outputs", ())) <= set(_list_outputs(each, genomes))
    )


def _by_content(name: str, value: object) -> object:
    """A setting that names a file, a folder or a store counts by what that holds."""
    if isinstance(value, tuple):
        return [_by_content(name, one) for one in value]
    if not isinstance(value, str) or is_pattern(value):
        return value
    is_path = name in (*_PATHS, "taxon_constraints") and Source(value).exists()
    return digests([value]) if is_path or os.path.isfile(value) else value


def _report(
    rows: list[SummaryRow], shown: dict[str, object], result: tuple[SummaryRow, list[str]]
) -> None:
    """A notice or an error that many genomes give is spelt out for the first."""
    row, notices = result
    rows.append(row)
    for notice in notices:
        if shown.setdefault(notice, row["name"]) == row["name"]:
            log.warning(f"{row['name']}: {notice}")
    if error := row.get("error"):
        first = shown.setdefault(str(error), row["input"])
        log.error(f"{row['input']} failed: {error if first == row['input'] else f'as {first} did'}")


# What follows runs in a genome's task, which may be on another machine.


def _run_genome(each: EachJob, genomes: list[Genome], which: range) -> tuple[SummaryRow, list[str]]:
    genome = genomes[which.start]
    is_by_folder = FOLDER in each.output.path and any(
        one.name == genome.name and one is not genome for one in genomes
    )
    row: SummaryRow = {
        "name": f"{genome.folder}/{genome.name}" if is_by_folder else genome.name,
        "status": "failed",
        "input": " ".join(map(without_secrets, genome.paths)),
    }
    row["output"] = without_secrets(genome.fill(each.output.path))
    with _collected_notices() as notices, without_progress():
        try:
            job = GenomeJob(each, genome)
            row |= {"taxon": job.taxon} if job.taxon else {}
            row |= job.run()
        except Exception as error:  # whatever one file sets off, the others finish
            is_explained = isinstance(error, InputError | OSError)
            row["error"] = without_secrets(str(error) if is_explained else repr(error))
    return row, notices


@dataclass
class GenomeJob:
    """The workflow with the paths and the taxon of one genome."""

    each: EachJob
    genome: Genome
    taxon: str | None = field(init=False)

    def __post_init__(self) -> None:
        taxa, output = self.each.taxa, self.each.output
        self.taxon = output.taxon if taxa is None else taxa.get(self.genome)
        if taxa is not None and self.taxon is None:
            raise InputError(f"{output.taxon_map} has no taxon for {self.genome.name}. Add it")

    def run(self) -> SummaryRow:
        """The status, and the counts of the summary."""
        output = self._own(self.each.output)
        output = replace(
            output, path=self._path(output.path), selection=self._own(output.selection)
        )
        receipt_path = _get_receipt_path(output.path)
        receipt, made_from = _read_receipt(receipt_path), self._fingerprint()
        if not output.force and (found := _existing(output, receipt, made_from)):
            return found
        # What an earlier run wrote, such as TERM2NAME beside a missing output, is ours to replace.
        # A store that no receipt lists is left to its writer, which may continue it.
        sizes = _sizes(output)
        is_ours = bool(sizes) and sizes.items() <= receipt.get("sizes", {}).items()
        counts = _counts(self._call(replace(output, force=output.force or is_ours)))
        head = {"format": RECEIPT_FORMAT, "version": RECEIPT_VERSION, "release": __version__}
        made = {"made_from": made_from, "sizes": _sizes(output), "counts": counts}
        save_json(receipt_path, head | made)
        return {"status": "written", **counts}

    def _call(self, output: Output) -> Mapping[str, object]:
        each, paths = self.each, tuple(map(self._absolute, self.genome.paths))
        # Only a pattern says that several files are of one genome.
        is_listed = not is_pattern(str(each.inputs.paths[0]))
        if is_listed and not is_store(paths[0]) and len(list(expand(paths))) > 1:
            raise InputError("it holds several files, which --each does not merge. Unpack it")
        options = replace(each.inputs.options, reading=self._own(each.inputs.options.reading))
        inputs = replace(each.inputs, paths=paths, options=options)
        constraints = tuple(map(self._path, each.bounds.taxon_constraints))
        bounds = replace(self._own(each.bounds), taxon_constraints=constraints)
        if each.taxa is not None:
            bounds = replace(bounds, taxon_origin=str(each.bounds.taxon_map))
        return each.workflow(inputs=inputs, output=output, bounds=bounds)

    def _own[Options](self, options: Options) -> Options:
        """A dataclass of options, with this genome's paths and taxon."""
        given = {name: getattr(options, name, None) for name in _PATHS}
        own: dict[str, str | None] = {name: self._path(one) for name, one in given.items() if one}
        if given["taxon_map"] and self.each.taxa is not None:
            own |= {"taxon": self.taxon, "taxon_map": None}
        if given["slim"] and not Source(str(own["slim"])).exists():  # a subset's name
            del own["slim"]
        return replace(options, **own)  # type: ignore[type-var]

    def _path(self, pattern: str) -> str:
        return self._absolute(self.genome.fill(pattern))

    def _absolute(self, path: str) -> str:
        return path if "://" in path else os.path.join(self.each.directory, path)

    def _fingerprint(self) -> str:
        own = {
            name: _by_content(name, self._path(value))
            for name, value in self.each.settings.items()
            if isinstance(value, str) and is_pattern(value)
        }
        scores = [digests([self._absolute(path)]) for path in self.genome.paths]
        text = json.dumps([scores, self.taxon, {**self.each.settings, **own}], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def _get_receipt_path(output_path: str) -> str:
    directory, slash, name = output_path.rstrip("/").rpartition("/")
    return f"{directory}{slash}{RECEIPTS}/{name}.json"


def _read_json_object(path: str) -> dict:
    """Empty if the file is absent or damaged."""
    with suppress(InputError):
        if isinstance(content := Source(path).json(), dict):
            return content
    return {}


def _read_receipt(path: str) -> dict:
    """Empty if there is none, or it is damaged or in a later version of the format.

    Version 1 differs only in having no `release`.
    """
    receipt = _read_json_object(path)
    is_readable = receipt.get("format") == RECEIPT_FORMAT and receipt.get("version") in (1, 2)
    is_whole = all(isinstance(receipt.get(key), dict) for key in ("sizes", "counts"))
    return receipt if is_readable and is_whole else {}


def _existing(output: Output, receipt: dict, made_from: str) -> SummaryRow | None:
    """The row of an output that need not be made again. One that is out of date is refused."""
    if not Source(output.path).exists() or (output.is_store and not receipt):
        return None  # a store's writer knows whether it can be continued
    if not receipt:
        log.warning(f"{output.path} is kept, though no receipt says how it was made")
        return {"status": "kept"}
    if not _sizes(output).items() <= receipt["sizes"].items():
        cause = "has changed since it was written, or a file beside it has"
    elif receipt.get("release") != __version__:
        return None  # the digests of two releases cannot be compared, so it is made again
    elif receipt.get("made_from") != made_from:
        cause = "was made from another input, or with other options"
    else:
        is_whole = all(Source(path).exists() for path in output_files(output))
        return {"status": "kept", **receipt["counts"]} if is_whole else None
    raise InputError(f"{output.path} {cause}. Delete it, or replace all outputs with --force")


def _sizes(output: Output) -> dict[str, int | None]:
    """By its name, the size of each file of the output that exists. A store has none."""
    sizes = {}
    for filesystem, inside in map(files.locate, output_files(output)):
        if filesystem.exists(inside):
            name = inside.rstrip("/").rpartition("/")[2]
            sizes[name] = None if filesystem.isdir(inside) else filesystem.size(inside)
    return sizes


def _counts(summary: Mapping[str, object], prefix: str = "") -> dict[str, int]:
    """The whole numbers of a summary, such as `proteins` and `ids_unknown`."""
    counts = Counter[str]()
    for key, value in summary.items():
        if isinstance(value, Mapping) and not prefix and key not in ("parameters", "ontology"):
            counts.update(_counts(value, f"{key}_"))
        elif isinstance(value, int):
            counts[prefix + key] = value
    return dict(counts)


_notices: ContextVar[list[str] | None] = ContextVar("notices", default=None)


class _NoticeCollector(logging.Handler):
    """A logging handler that keeps the messages of a genome's task."""

    def emit(self, record: logging.LogRecord) -> None:
        if (notices := _notices.get()) is not None:
            notices.append(record.getMessage())


_COLLECTOR = _NoticeCollector()


def _is_not_collected(_: logging.LogRecord) -> bool:
    return _notices.get() is None


@contextmanager
def _collected_notices() -> Iterator[list[str]]:
    """Hold back what this thread logs. It may be on another machine, and names no genome."""
    logger = logging.getLogger("hemdag_dist")
    for handler in set(logger.handlers) - {_COLLECTOR}:
        handler.addFilter(_is_not_collected)
    logger.addHandler(_COLLECTOR)
    notices: list[str] = []
    token = _notices.set(notices)
    try:
        yield notices
    finally:
        _notices.reset(token)
