"""The stage that combines a run's learners, or the predictors that it starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hemdag_dist.combination.stacking import NONE_HELD_OUT, HeldOut, Stacker
from hemdag_dist.engine import Runner, Where
from hemdag_dist.io.bounds import LoadedBounds
from hemdag_dist.io.importing import digests
from hemdag_dist.io.stacker import VERSION, load_combination, save_combination
from hemdag_dist.ontology.annotations import Annotations
from hemdag_dist.ontology.leakage import make_leakage_error
from hemdag_dist.workflows.combine import RuleChoice, combine_files, open_combination
from hemdag_dist.workflows.inputs import Inputs
from hemdag_dist.workflows.output import Output
from hemdag_dist.workflows.run.ledger import Ledger, StageOutput
from hemdag_dist.workflows.run.plan import COMBINED, RunPlan
from hemdag_dist.workflows.run.stages import ByLearner, TuningSet, truth_key
from hemdag_dist.workflows.stack import fit_saved_combination


@dataclass(frozen=True)
class CombineStages:
    """Makes the combined scores. A learned rule sees only what a fold is tuned on."""

    plan: RunPlan
    ledger: Ledger
    runner: Runner
    bounds: LoadedBounds

    def combine(
        self, flat: ByLearner, tuning: Sequence[TuningSet], fold_of_row: np.ndarray
    ) -> StageOutput:
        """Under the learned rule, each protein gets the model of the fold that tests it."""
        asked = self.plan.config.combine
        assert asked is not None
        models = [self._learn(one, len(tuning) == 1) for one in tuning if self.plan.is_stacked]

        def work(path: str) -> None:
            choice = self._by_fold(models, fold_of_row, asked.prior) if models else self.plan.rule()
            choice = replace(choice, is_normalized=bool(self.plan.config.data.scores))
            combine_files(*self._sources(flat), choice, Output(path, force=True), self.bounds)

        params = digests([asked.params] if asked.params else [])
        rule = [asked.rule, asked.weights, asked.prior, params, models, fold_of_row]
        depends = [list(flat.items()), *rule, self.bounds.bounds.provenance()]
        return self.ledger.stage(f"{COMBINED}/scores.zarr", depends, work)

    def _sources(self, flat: ByLearner) -> tuple[dict[str, list[str]], Inputs]:
        where = Where(memory=self.runner.memory, runner=self.runner)
        paths = tuple(one.path for one in flat.values())
        return {label: [one.path] for label, one in flat.items()}, Inputs(paths, where=where)

    def _learn(self, data: TuningSet, is_only: bool) -> StageOutput:
        seed = self.plan.config.seed

        def work(path: str) -> None:
            with open_combination(*self._sources(data.scores), RuleChoice()) as job:
                bounds = self.bounds.of(job.sources.proteins)
                truth = _drop_leaked(data)
                saved = fit_saved_combination(truth, job.sources, bounds, self.runner, seed)
            save_combination(path, replace(saved, normalize=self.plan.config.data.normalize))

        bounds_key = self.bounds.bounds.provenance()
        depends = [list(data.scores.items()), truth_key(data.truth), seed, bounds_key, VERSION]
        name = "learned.json" if is_only else f"learned-{data.fold}.json"
        return self.ledger.stage(f"{COMBINED}/{name}", depends, work)

    def _by_fold(
        self, models: Sequence[StageOutput], fold_of_row: np.ndarray, prior: bool
    ) -> RuleChoice:
        held_out = NONE_HELD_OUT
        if len(models) > 1:
            saved = [load_combination(stage.path).get_model(prior) for stage in models]
            loaded = [model or Stacker({}, {}) for model in saved]  # without a network, the mean
            held_out = HeldOut(np.arange(len(fold_of_row)), fold_of_row, loaded)
        return RuleChoice(params=models[0].path, held_out=held_out, prior=prior)


def _drop_leaked(data: TuningSet) -> Annotations:
    """The truth without the proteins whose labels went into the sources."""
    is_leaked = data.leakage.compute_mask(data.truth.proteins)
    if is_leaked.all():
        raise make_leakage_error(len(is_leaked), "the sources")
    return data.truth.take(np.flatnonzero(~is_leaked))
