"""A run that starts from sequences: embed them, train, and annotate other proteins."""

from functools import partial

from hemdag_dist.engine import Runner, Where
from hemdag_dist.io.bounds import BoundsSource, load_bounds
from hemdag_dist.io.fasta import open_fasta
from hemdag_dist.io.models import save_model
from hemdag_dist.io.saving import save_json
from hemdag_dist.workflows.output import Output
from hemdag_dist.workflows.run.ledger import Ledger, open_ledger
from hemdag_dist.workflows.run.plan import WORK, RunPlan
from hemdag_dist.workflows.sequences.inputs import SequenceSource
from hemdag_dist.workflows.sequences.predict import predict_sequences
from hemdag_dist.workflows.sequences.train import (
    SequenceJob,
    TrainingInputs,
    fit_on_sequences,
    open_training,
)
from hemdag_dist.workflows.train import working

MODEL, FIGURES, SCORES = "trained.model", "validation.json", "predicted.zarr"


def run_sequences(plan: RunPlan, where: Where, force: bool, only_check: bool) -> dict[str, object]:
    """Run a config that has [sequences]. Every input is checked before any stage starts."""
    config, asked = plan.config, plan.config.sequences
    assert asked is not None
    assert plan.data.truth is not None
    source = SequenceSource(tuple(asked.train), embedding=asked.embedding)
    labels = plan.data.truth, plan.data.ontology, None, config.data.min_positives
    job = SequenceJob(source, *labels, config.seed)
    with open_training(job, where) as inputs:
        summary, predicting = inputs.summary(), []
        if asked.predict:
            with open_fasta(asked.predict) as new:
                bounds = load_bounds(plan.bounds, inputs.dag, new.proteins)
            predicting = [new.digest, bounds.provenance(), asked.prior]
            summary["to_annotate"] = len(new.proteins)
        if only_check:
            return summary
        settings = inputs.embedding(), job.min_positives, job.seed
        training = [inputs.fasta.digest, plan.data.description(), *settings]
        with open_ledger(config.output, force) as ledger, working(where) as runner:
            train = partial(_train, inputs, runner, ledger)
            model = ledger.stage(MODEL, training, train, also=(FIGURES,))
            if asked.predict:
                predict = partial(
                    _predict, model.path, asked.predict, plan.bounds, asked.prior, runner
                )
                ledger.stage(SCORES, [model, *predicting], predict)
            return summary | ledger.summary()


def _train(inputs: TrainingInputs, runner: Runner, ledger: Ledger, path: str) -> None:
    """Train and save. The embeddings stay, and serve while the annotated sequences are the same."""
    fitted = fit_on_sequences(inputs, runner, ledger.path(f"{WORK}/embeddings.zarr"))
    save_model(fitted.model, path)
    save_json(ledger.path(FIGURES), fitted.summary)


def _predict(
    model: str, fasta: list[str], bounds: BoundsSource, prior: bool, runner: Runner, path: str
) -> None:
    source, output = SequenceSource(tuple(fasta)), Output(path, force=True)
    predict_sequences(model, source, output, Where(runner=runner), bounds, prior=prior)
