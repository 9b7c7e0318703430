"""Reading the record of leaked proteins from the stores among a job's inputs."""

from collections.abc import Sequence

from hemdag_dist.io.importing import ReadOptions
from hemdag_dist.io.lookups import read_id_map
from hemdag_dist.io.memory import Input, paths_among
from hemdag_dist.io.store import Store, is_store
from hemdag_dist.ontology.leakage import NO_LEAKAGE, Leakage


def read_leakage(
    inputs: Sequence[Input], reading: ReadOptions | None = None, kind: str = "scores"
) -> Leakage:
    """The union of the stores' records, after the id map of `reading`. Other inputs have none."""
    leakage = NO_LEAKAGE
    for path in filter(is_store, paths_among(inputs)):
        leakage |= Store.open(path, kind).read_leakage()
    if leakage and reading and reading.id_map:
        return leakage.map_ids(read_id_map(reading.id_map, reading.alias_source))
    return leakage
