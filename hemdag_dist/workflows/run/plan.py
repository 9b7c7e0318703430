"""A config turned into checked objects, and the split of proteins into folds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hemdag_dist.combination.rules import PlainRule
from hemdag_dist.correction import Settings
from hemdag_dist.correction.methods import find_method
from hemdag_dist.errors import InputError, examples
from hemdag_dist.evaluation import Reference, Rules
from hemdag_dist.features.chain import Chain, make_induction
from hemdag_dist.features.pca import IncrementalPCA
from hemdag_dist.io.batches import evidence_filter
from hemdag_dist.io.bounds import NO_BOUNDS, BoundsSource
from hemdag_dist.io.dataset import Dataset, DataSource, annotations_for
from hemdag_dist.io.features import FeatureSource
from hemdag_dist.io.importing import ReadOptions
from hemdag_dist.io.memory import Input
from hemdag_dist.io.ontologies import OntologySource
from hemdag_dist.io.saving import require_apart
from hemdag_dist.io.source import Source
from hemdag_dist.io.stacker import load_combination
from hemdag_dist.io.truth import TruthSource
from hemdag_dist.learning.catalog import make_learner
from hemdag_dist.learning.estimator import Learner
from hemdag_dist.learning.validation import shared_folds
from hemdag_dist.ontology.ids import namespaces_of
from hemdag_dist.tuning.validation import Search
from hemdag_dist.workflows.combine import RuleChoice, name_sources
from hemdag_dist.workflows.run.config import (
    Config,
    CorrectionSection,
    DataSection,
    advising_keys,
    check_stages,
    read_config,
)

_LABEL = re.compile(r"\w[\w+-]{0,63}")
WORK = "work"  # the folder of what only later stages read
COMBINED = "combined"  # the folder of the combination


@dataclass(frozen=True)
class RunPlan:
    """A config, with the checked objects that its sections stand for."""

    config: Config
    data: DataSource
    later: TruthSource | None
    chain: Chain
    learners: dict[str, Learner]  # by label
    methods: dict[str, Settings]  # by name
    rules: Rules | None
    search: Search | None
    bounds: BoundsSource = NO_BOUNDS

    @property
    def is_stacked(self) -> bool:
        """Whether a combination is learned."""
        return self.config.combine is not None and self.config.combine.rule == "learned"

    @property
    def needs_validation(self) -> bool:
        return self.is_stacked or self.search is not None

    def sources(self) -> dict[str, list[Input]]:
        """The sources of [combine]: each entry of `scores` under its label."""
        has_params = bool(self.config.combine and self.config.combine.params)
        return name_sources([(None, path) for path in self.config.data.scores], not has_params)

    def rule(self) -> RuleChoice:
        """What [combine] asks for, if that is not learned in this run."""
        asked = self.config.combine
        assert asked is not None
        weights = tuple(asked.weights) if asked.weights else None
        if asked.params:
            return RuleChoice(params=asked.params, prior=asked.prior)
        return RuleChoice(asked.rule, weights, prior=asked.prior)

    def inputs(self) -> list[str]:
        split, evaluation = self.config.split, self.config.evaluation
        more = [split.test, split.valid] if split else []
        more += self.later.files() if self.later else []
        more += [evaluation.ia] if evaluation else []
        more += [self.config.tuning.ia] if self.config.tuning else []
        more += [self.config.combine.params] if self.config.combine else []
        more += self.bounds.files()
        if fasta := self.config.sequences:
            more += [*fasta.train, *fasta.predict]
        return [*self.data.paths(), *self.config.data.scores, *filter(None, more)]


@advising_keys()
def read_plan(path: str, output: str | None = None) -> RunPlan:
    """Read and check a config. `output` replaces its own."""
    config = read_config(path)
    try:
        plan = _plan(config.model_copy(update={"output": output}) if output else config)
        if absent := [one for one in dict.fromkeys(plan.inputs()) if not Source(one).exists()]:
            raise InputError(
                f"cannot find {', '.join(absent)}. Paths start from the config's folder"
            )
        require_apart(plan.config.output, [*plan.inputs(), path])
        plan = _resolve_combination(plan)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return plan


def _plan(config: Config) -> RunPlan:
    check_stages(config)
    data, later = config.data, config.split and config.split.later
    source = DataSource(
        FeatureSource(tuple(data.features), data.feature_format),
        _truth(data) if data.annotations else None,
        OntologySource(data.ontology, tuple(data.relations), tuple(data.namespace)),
    )
    later_truth = (
        _truth(data.model_copy(update=later.model_dump(exclude_unset=True))) if later else None
    )
    methods = dict(_methods(config.correction)) if config.correction else {}
    asked = config.evaluation
    rules = Rules(seed=config.seed, **asked.model_dump(exclude={"ia"})) if asked else None
    chain, learners = _chain(config), _learners(config)
    search, bounds = _search(config), _bounds(config)
    return RunPlan(config, source, later_truth, chain, learners, methods, rules, search, bounds)


def _resolve_combination(plan: RunPlan) -> RunPlan:
    """Check [combine]. Saved parameters bring the normalisation of the given scores."""
    if plan.config.combine is None:
        return plan
    labels = list(plan.learners or plan.sources())
    for label in labels:
        if label.lower() in (WORK, COMBINED):
            raise InputError(f"with [combine], no learner or file of scores may be called {label}")
    if plan.is_stacked:
        return plan
    if not (choice := plan.rule()).params:
        PlainRule(str(choice.rule), choice.weights).weights_for(len(labels))
        return plan
    saved, data = load_combination(choice.params), plan.config.data
    saved.match_source_indices(labels)
    data = data.model_copy(update={"normalize": saved.resolve_normalization(data.normalize)})
    return replace(plan, config=plan.config.model_copy(update={"data": data}))


def _bounds(config: Config) -> BoundsSource:
    if (asked := config.bounds) is None:
        return NO_BOUNDS
    given = asked.model_dump(exclude={"taxon_constraints"})
    return BoundsSource(**given, taxon_constraints=tuple(asked.taxon_constraints))


def _search(config: Config) -> Search | None:
    if config.tuning is None:
        return None
    asked = config.tuning.model_dump(exclude={"ia"})
    asked.update({key: tuple(value) for key, value in asked.items() if isinstance(value, list)})
    return Search(**asked, seed=config.seed)


def _truth(data: DataSection) -> TruthSource:
    assert data.annotations is not None
    evidence_filter(data.evidence)
    reading = ReadOptions(data.annotation_format, (), data.id_map, data.alias_source or None)
    return TruthSource(data.annotations, tuple(data.evidence), reading)


def _chain(config: Config) -> Chain:
    asked = config.induction
    induction = make_induction(asked.name, asked.model_extra or {}, config.seed) if asked else None
    return Chain(induction, IncrementalPCA(config.pca.components) if config.pca else None)


def _learners(config: Config) -> dict[str, Learner]:
    learners: dict[str, Learner] = {}
    for one in config.learner:
        learner = make_learner(one.name, one.model_extra or {}, config.seed)
        label = one.label or one.name.lower().replace(" ", "-")
        if not _LABEL.fullmatch(label) or label.lower() == WORK:
            raise InputError(
                f"the label '{label}' is to name a folder: use up to 64 letters, digits, - and _, "
                f"and not '{WORK}'"
            )
        if label.lower() in map(str.lower, learners):
            raise InputError(f"two learners are called {label}: give each its own label")
        learners[label] = learner
    return learners


def _methods(asked: CorrectionSection) -> Iterator[tuple[str, Settings]]:
    """Each method takes the parameters that it has; one that none of them has is a mistake."""
    given = asked.model_dump(exclude_none=True, exclude={"methods", "missing"})
    unused = set(given)
    for method in map(find_method, asked.methods):
        used = given.keys() & {*method.parameters, *["solver"] * method.is_isotonic}
        unused -= used
        parameters = {name: given[name] for name in used}
        yield method.name, Settings(method.name, missing=asked.missing, **parameters)
    if unused:
        raise InputError(f"no method in [correction] uses {' or '.join(sorted(unused))}")


INNER_FOLDS = 4  # one of which is held out for tuning
SAMPLE_FOLDS = 10


@dataclass(frozen=True)
class Fold:
    """Rows of the dataset. `valid`, where the user names it, is a part of `train`."""

    name: str
    train: np.ndarray
    test: np.ndarray
    valid: np.ndarray | None = None

    def inner(self, dataset: Dataset, seed: int) -> Fold:
        """A split of the training proteins alone, for tuning."""
        valid = self.valid
        if valid is None:
            valid = self.train[shared_folds(dataset.labels[self.train], INNER_FOLDS, seed) == 0]
        return Fold(f"{self.name}-tuning", np.setdiff1d(self.train, valid), valid)


@dataclass(frozen=True)
class Splits:
    """The folds of a run, and the labels (a row for each protein) for their test rows."""

    folds: list[Fold]
    truth: sparse.csr_array

    @property
    def trained(self) -> np.ndarray:
        return np.unique(np.concatenate([fold.train for fold in self.folds]))

    @property
    def tested(self) -> np.ndarray:
        """Fold after fold, which is the order of the rows of the scores."""
        return np.concatenate([fold.test for fold in self.folds])

    def reference(self, dataset: Dataset) -> Reference:
        rows = self.tested[np.diff(self.truth.indptr)[self.tested] > 0]
        return Reference(dataset.dag, dataset.ids(rows), self.truth[rows])


def split_proteins(plan: RunPlan, dataset: Dataset) -> Splits:
    """Cut the proteins into folds, as [split] says. Without it, one fold scores them all."""
    split, annotated, seed = plan.config.split, dataset.annotated, plan.config.seed
    if split is None:
        every = np.arange(len(dataset.table.proteins))
        return Splits([Fold("all", annotated, every)], dataset.labels)
    if split.kind == "cross-validation":
        folds = shared_folds(dataset.labels[annotated], split.folds, seed)
        parts = [(annotated[folds != k], annotated[folds == k]) for k in range(split.folds)]
        return Splits([Fold(f"fold-{k}", *part) for k, part in enumerate(parts, 1)], dataset.labels)
    truth = dataset.labels
    if plan.later:
        truth = _new_labels(dataset, annotations_for(dataset.table, plan.later, dataset.dag).labels)
        test = np.flatnonzero(np.diff(truth.indptr))
    else:
        test = (
            dataset.rows_named(split.test)
            if split.test
            else _stratified_sample(dataset, split.test_share, seed)
        )
    fold = Fold(split.kind, np.setdiff1d(annotated, test), test)
    if not len(fold.train):
        raise InputError(
            "every annotated protein is in the test set, so none is left to learn from"
        )
    return Splits([_with_valid(fold, dataset, split.valid) if split.valid else fold], truth)


def _stratified_sample(dataset: Dataset, share: float, seed: int) -> np.ndarray:
    """A stratified sample: whole folds of a cut into many, and a random part of one more."""
    rows = np.random.default_rng(seed).permutation(dataset.annotated)
    parts = shared_folds(dataset.labels[rows], min(SAMPLE_FOLDS, max(len(rows), 2)), seed)
    return np.sort(rows[np.argsort(parts, kind="stable")[: max(round(share * len(rows)), 1)]])


def _with_valid(fold: Fold, dataset: Dataset, path: str) -> Fold:
    valid = dataset.rows_named(path)
    if len(both := np.intersect1d(valid, fold.test)):
        ids = examples(dataset.ids(both))
        raise InputError(f"{len(both):,} proteins of {path} are test proteins too: {ids}")
    if len(valid) == len(fold.train):
        raise InputError(f"{path} lists every training protein; it must leave some to fit on")
    return replace(fold, valid=valid)


def _new_labels(dataset: Dataset, later: sparse.csr_array) -> sparse.csr_array:
    """The later labels, in the namespaces where nothing was known of the protein before."""
    gained = sparse.csr_array(later.shape, dtype=bool)
    for members in namespaces_of(dataset.dag).values():
        below_root = members & ~dataset.dag.is_root
        is_new = (later @ below_root) & ~(dataset.labels @ below_root)
        gained += sparse.csr_array(later.multiply(is_new[:, None]).multiply(members))
    gained.eliminate_zeros()
    if not gained.nnz:
        raise InputError(
            "no protein has its first annotation of a namespace in the later release, so there is "
            "nothing to test on. Are the two releases swapped?"
        )
    return gained
