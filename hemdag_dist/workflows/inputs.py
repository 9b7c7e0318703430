"""What a job on scores starts from: the ontology, a runner, and the scores as one matrix."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hemdag_dist.blocks import Produce
from hemdag_dist.engine import Runner, Where, start
from hemdag_dist.errors import InputError, without_secrets
from hemdag_dist.io.importing import digests
from hemdag_dist.io.leakage import read_leakage
from hemdag_dist.io.memory import (
    Input,
    MemoryMatrix,
    MemoryOutput,
    paths_among,
)
from hemdag_dist.io.ontologies import OntologySource, find_ontology, load_ontology
from hemdag_dist.io.scores import InputOptions, Scores, open_scores
from hemdag_dist.io.source import input_name
from hemdag_dist.io.store import Layout
from hemdag_dist.ontology import Dag
from hemdag_dist.ontology.leakage import NO_LEAKAGE, Leakage
from hemdag_dist.workflows.output import Output, Sources, save, save_id_changes


@dataclass(frozen=True)
class Inputs:
    """The scores and the ontology of a job, how they are read, and where the job runs."""

    paths: tuple[Input, ...]  # a matrix in memory may take the place of a path
    ontology: OntologySource | Dag = OntologySource()  # noqa: RUF009
    options: InputOptions = InputOptions()  # noqa: RUF009
    where: Where = Where()  # noqa: RUF009
    dtype: str = "float32"

    def files(self) -> list[str | None]:
        """The files that are read, and so must not be written."""
        ontology = ontology_files(self.ontology)
        return [*paths_among(self.paths), *ontology, self.options.reading.id_map]

    def provenance(self, dag: Dag | None) -> dict[str, object]:
        """The digests and options that decide the scores, for a store's provenance."""
        reading = self.options.reading
        asked = {
            "format": reading.format,
            "columns": list(reading.columns),
            "id_map": reading.id_map and digests([reading.id_map])[0],
            "alias_source": reading.alias_source,
            "normalize": self.options.normalize,
            "ontology": dag and dag.digest,
        }
        return {"inputs": self.digests()} | {key: value for key, value in asked.items() if value}

    def digests(self) -> list[str]:
        """Digests of the scores' content."""
        in_memory = [given.digest() for given in self.paths if isinstance(given, MemoryMatrix)]
        return digests(paths_among(self.paths)) + in_memory

    def read_leakage(self) -> Leakage:
        """The proteins whose labels went into the stores among `paths`, after `--id-map`."""
        return read_leakage(self.paths, self.options.reading)


@dataclass(frozen=True)
class OpenedInputs:
    """A job's inputs, ready to be read by blocks."""

    inputs: Inputs
    runner: Runner
    dag: Dag | None  # the whole ontology
    scores: Scores

    def save(
        self,
        produce: Produce,
        output: Output | MemoryOutput,
        made_by: Mapping[str, object],
        keep_zeros: bool = False,
        sources: Sources | None = None,
        leakage: Leakage = NO_LEAKAGE,
    ) -> dict[str, int]:
        """Save blocks that have the rows and columns of the scores. Returns their counts.

        `sources` are for `--extra-columns`; by default each input is one. A store records
        `leakage`, the labels that this job used, together with the records of the inputs.
        """
        scores = self.scores
        if isinstance(output, MemoryOutput):
            return gather(self.runner, produce, scores, output, keep_zeros)
        size = scores.block_rows(self.runner.memory, written_out=output.is_store or output.wide)
        provenance = {**made_by, **self.inputs.provenance(self.dag)} if output.is_store else {}
        layout = Layout(scores.proteins, scores.columns, scores.dtype, size, self.dag, provenance)
        if output.is_store:
            inherited = self.inputs.read_leakage()
            if len(self.inputs.paths) > 1:  # merging may have changed the spelling of ids
                inherited = inherited.select_proteins(scores.proteins)
            layout = replace(layout, leakage=inherited | leakage)
        with nullcontext(sources) if sources else self._inputs_apart(output) as flat:
            counts = save(self.runner, produce, layout, scores.axis, output, keep_zeros, flat)
        save_id_changes(output, scores.ids)
        return counts

    @contextmanager
    def _inputs_apart(self, output: Output) -> Iterator[Sources]:
        """The inputs were merged as they were read, so the column of sources reads them again."""
        paths, options = paths_among(self.inputs.paths), self.inputs.options
        names = list(map(input_name, paths))
        if len(paths) < 2 or self.dag is None or "sources" not in output.extra_columns:
            yield {names[0] if names else "scores": self.scores.read}
            return
        from hemdag_dist.io.aligned import open_sources

        if len(set(names)) < len(names):
            names = list(map(without_secrets, paths))
        named = {name: [path] for name, path in zip(names, paths, strict=True)}
        with open_sources(named, self.dag, self.runner, options, self.scores.dtype) as apart:
            is_scaled_together = options.normalize in ("max", "quantile")
            if is_scaled_together or list(apart.proteins) != list(self.scores.proteins):
                raise InputError(
                    "these inputs cannot be told apart once they are merged and normalised. For "
                    "the column of sources, use `hemdag combine`"
                )
            apart = replace(apart, axis=self.scores.axis)
            yield {name: partial(apart.read_one, name) for name in named}


def gather(
    runner: Runner, produce: Produce, scores: Scores, output: MemoryOutput, keep_zeros: bool = False
) -> Counter[str]:
    """Fill `output.result` with blocks that have the rows and columns of `scores`."""
    size = scores.block_rows(runner.memory, written_out=not output.is_sparse)
    layout = Layout(scores.proteins, scores.columns, scores.dtype, size, None, {})
    return output.fill(runner, produce, layout, scores.places, keep_zeros, scores.lazy)


def ontology_files(ontology: OntologySource | Dag) -> list[str | None]:
    return [] if isinstance(ontology, Dag) else [ontology.path, ontology.order]


def open_ontology(ontology: OntologySource | Dag, inputs: Sequence[Input] = ()) -> Dag:
    """The ontology as given, from its file, or else from a store among `inputs`."""
    return ontology if isinstance(ontology, Dag) else load_ontology(ontology, paths_among(inputs))


@contextmanager
def open_inputs(inputs: Inputs, needs_ontology: bool = True) -> Iterator[OpenedInputs]:
    if needs_ontology or isinstance(inputs.ontology, Dag):
        dag: Dag | None = open_ontology(inputs.ontology, inputs.paths)
    else:
        dag = find_ontology(inputs.ontology, paths_among(inputs.paths))
    with (
        start(inputs.where) as runner,
        open_scores(inputs.paths, dag, runner, inputs.options, np.dtype(inputs.dtype)) as scores,
    ):
        yield OpenedInputs(inputs, runner, dag, scores)
