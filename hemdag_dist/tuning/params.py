"""What tuning chose for each namespace, and the corrector that applies it."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hemdag_dist.blocks import Block
from hemdag_dist.correction import Corrector, Settings, find_method
from hemdag_dist.errors import InputError, examples
from hemdag_dist.ontology import Dag
from hemdag_dist.tuning.learned import LearnedCorrector, LearnedModel
from hemdag_dist.tuning.validation import join_columns, parts_of, take_columns

log = logging.getLogger(__name__)

Choice = Settings | LearnedModel


def make_corrector(choice: Choice, axis: Dag, memory: int) -> Corrector | LearnedCorrector:
    if isinstance(choice, LearnedModel):
        return LearnedCorrector(axis, choice, memory)
    return Corrector(axis, choice, memory)


@dataclass(frozen=True)
class Params:
    """The method that tuning chose for each namespace, with its parameters."""

    choices: Mapping[str, Choice]  # by namespace
    normalize: str | None = None  # how the scores were read
    # For choosing a cut: the cross-validated precision and recall at each threshold, by namespace.
    curves: Mapping[str, Mapping[str, list[float]]] = field(default_factory=dict, compare=False)
    training_proteins: Sequence[str] = field(default=(), compare=False)  # whose labels chose them

    def with_solver(self, solver: str | None) -> Params:
        """These parameters, with this solver in the methods that have one."""
        Settings(solver=solver)
        changed = {
            name: replace(choice, solver=solver)
            for name, choice in self.choices.items()
            if solver
            and (isinstance(choice, LearnedModel) or find_method(choice.method).is_isotonic)
        }
        return replace(self, choices={**self.choices, **changed})

    def check_scale(self, normalize: str | None) -> None:
        """The scores may have been normalised beforehand, so this refuses nothing."""
        if normalize != self.normalize:
            then, now = (
                f"--normalize {one}" if one else "no --normalize"
                for one in (self.normalize, normalize)
            )
            log.warning(f"The parameters were tuned with {then}, and are applied with {now}")

    def in_release(self, dag: Dag) -> Params:
        """These parameters, with the ids that `dag` has for the terms."""
        return replace(self, choices={key: _renamed(one, dag) for key, one in self.choices.items()})


def _renamed(choice: Choice, dag: Dag) -> Choice:
    """A term's own entry goes before that of an id that was merged into it."""
    if isinstance(choice, LearnedModel):
        own = set(choice.terms)
        live = (dag.aliases.get(term, term) for term in choice.terms)
        pairs = zip(choice.terms, live, strict=True)
        return replace(choice, terms=tuple(old if new in own else new for old, new in pairs))
    if not isinstance(given := choice.threshold, Mapping):
        return choice
    merged = {dag.aliases[term]: value for term, value in given.items() if term in dag.aliases}
    return replace(choice, threshold={**merged, **given})


class TunedCorrector:
    """Corrects blocks as `Corrector` does, with a method for each namespace of the axis."""

    def __init__(self, axis: Dag, params: Params, memory: int = 2**30) -> None:
        parts = parts_of(axis, params.choices)
        _check_fit(axis, parts, params.choices)
        self._columns = [np.flatnonzero(members) for members in parts.values()]
        self._correctors = {
            name: make_corrector(params.choices.get(name, Settings()), axis.take(columns), memory)
            for name, columns in zip(parts, self._columns, strict=True)
        }

    def __call__(self, block: Block) -> Block:
        return join_columns([one(part) for one, part in self._split(block)], self._columns)

    def with_counts(self, block: Block) -> tuple[Block, Counter[str]]:
        found, counts = [one.with_counts(part) for one, part in self._split(block)], Counter[str]()
        for _, more in found:
            counts.update(more)
        return join_columns([part for part, _ in found], self._columns), counts

    def count_violations(self, block: Block) -> int:
        return sum(one.count_violations(part) for one, part in self._split(block))

    def raised(self, block: Block) -> Block:
        """The scores after the bottom-up step alone."""
        return join_columns([one.raised(part) for one, part in self._split(block)], self._columns)

    def description(self) -> dict[str, object]:
        """That of the one method, or `tuned` with one for each namespace."""
        each = {name: corrector.description() for name, corrector in self._correctors.items()}
        first, *others = each.values()
        is_one = all(other == first for other in others)
        return first if is_one else {"method": "tuned", "namespaces": each}

    def part_for(self, column: int) -> Corrector | LearnedCorrector:
        """The one that corrects this term of the axis."""
        pairs = zip(self._correctors.values(), self._columns, strict=True)
        return next(corrector for corrector, columns in pairs if column in columns)

    def _split(self, block: Block) -> list[tuple[Corrector | LearnedCorrector, Block]]:
        pairs = zip(self._correctors.values(), self._columns, strict=True)
        return [(corrector, take_columns(block, columns)) for corrector, columns in pairs]


def _check_fit(axis: Dag, parts: Mapping[str, np.ndarray], choices: Mapping[str, Choice]) -> None:
    if parts.keys().isdisjoint(choices):
        raise InputError(
            f"the parameters were tuned for {', '.join(choices)}, but these scores are of "
            f"{', '.join(parts)}. Tune on scores of that namespace, with the same ontology"
        )
    for name in parts:
        choice = choices.get(name)
        terms = (
            choice.terms if isinstance(choice, LearnedModel) else getattr(choice, "threshold", None)
        )
        if terms and isinstance(terms, tuple | Mapping) and axis.index.keys().isdisjoint(terms):
            raise InputError(
                f"the parameters and the scores have no term in common. Theirs: {examples(terms)}; "
                f"the scores': {examples(axis.terms)}. Tune on scores of the same predictor"
            )
        if choice is None:
            log.warning(f"{name} was not tuned, and gets {Settings.method} with its defaults")
