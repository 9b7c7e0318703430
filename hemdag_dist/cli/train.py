"""The commands that learn from features: features, train and predict."""

from __future__ import annotations

import tomllib
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import TYPE_CHECKING

import click

from hemdag_dist.cli import sequences
from hemdag_dist.cli.combine import prior_option
from hemdag_dist.cli.command import Command
from hemdag_dist.cli.each import Dispatcher, each_options
from hemdag_dist.cli.inputs import bounds_options, ontology_options, truth_bundle
from hemdag_dist.cli.options import (
    bundle,
    choice,
    force_option,
    json_option,
    where_options,
)
from hemdag_dist.cli.output import output_options, printing_beside
from hemdag_dist.cli.printing import print_summary
from hemdag_dist.errors import InputError

if TYPE_CHECKING:
    from hemdag_dist.engine import Where
    from hemdag_dist.features.chain import Chain
    from hemdag_dist.io.bounds import BoundsSource
    from hemdag_dist.io.dataset import DataSource
    from hemdag_dist.io.ontologies import OntologySource
    from hemdag_dist.io.truth import TruthSource
    from hemdag_dist.workflows.inputs import Inputs
    from hemdag_dist.workflows.output import Output

feature_format_option = click.option(
    "--feature-format",
    type=choice("table", "pairs", "string", "hits"),
    help="Of text files. [default: by content]",
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="For all that is drawn at random.",
)


def data_options(command: Callable[..., object]) -> Callable[..., object]:
    """The argument `features`, and all options on them and their labels, as the keyword `data`."""

    @feature_format_option
    @truth_bundle(required=False)
    @ontology_options
    @click.option("--proteins", metavar="FILE", help="Learn only from these proteins' labels.")
    @click.option(
        "--min-positives",
        type=click.IntRange(1),
        default=10,
        show_default=True,
        help="Skip terms with fewer training proteins.",
    )
    @wraps(command)
    def with_data(
        features: tuple[str, ...],
        feature_format: str | None,
        truth: TruthSource | None,
        ontology: OntologySource,
        proteins: str | None,
        **rest: object,
    ) -> object:
        from hemdag_dist.io.dataset import DataSource
        from hemdag_dist.io.features import FeatureSource

        source = FeatureSource(features, feature_format)
        return command(data=DataSource(source, truth, ontology, proteins), **rest)

    return with_data


def _steps(
    induce: str | None, pca: bool, components: int | None, **settings: object
) -> Callable[..., Chain]:
    """The function that makes the `Chain`, from a seed and the induction to use by default."""

    def chain(seed: int, default: str | None = None) -> Chain:
        from hemdag_dist.features.chain import Chain, make_induction
        from hemdag_dist.features.pca import IncrementalPCA

        name = induce or default
        given = {key: one for key, one in settings.items() if one is not None and one is not False}
        if given and name is None:
            raise click.UsageError("the options of induction need --induce")
        if name == "efi" and given.keys() & {"omega", "n_neighbors"}:
            raise click.UsageError("--omega and --neighbors need --induce eefi")
        induction = make_induction(name, given, seed) if name else None
        return Chain(induction, IncrementalPCA(components) if pca or components else None)

    return chain


_count = partial(click.Option, type=click.IntRange(1), metavar="N")

chain_options = bundle(
    "chain",
    _steps,
    click.Option(["--induce"], type=choice("efi", "eefi"), help="Make tree nodes the features."),
    click.Option(["--joint"], is_flag=True, help="Keep the original features beside the nodes."),
    _count(["--trees", "n_trees"], help="Trees to induce from. [default: 100]"),
    _count(["--leaf-size"], help="[default: chosen on held-out proteins]"),
    click.Option(["--out-of-bag"], is_flag=True, help="Use only trees that never saw the protein."),
    click.Option(["--omega"], type=float, help="EEFI: weight of label clusters. [default: 0.3]"),
    _count(["--neighbors", "n_neighbors"], help="EEFI: k. [default: 50]"),
    click.Option(["--pca"], is_flag=True, help="Reduce to principal components."),
    _count(["--components"], help="Implies --pca. [default: √ features read]"),
)


def _key_values(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, object]:
    """KEY=VALUE, where a value is as in TOML, and a word needs no quotes."""
    from hemdag_dist.io.source import parse_toml

    found = {}
    for one in given:
        key, is_pair, text = (part.strip() for part in one.partition("="))
        if not (key and is_pair):
            raise click.BadParameter(f"'{one}' must be KEY=VALUE, such as n_trees=500")
        try:
            found[key.replace("-", "_")] = parse_toml(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            words = {"true": True, "false": False, "none": None}
            found[key.replace("-", "_")] = words.get(text.lower(), text)
        except ValueError, RecursionError:
            raise click.BadParameter(
                f"the value of {key} is too long or nested too deeply"
            ) from None
    return found


@click.command("features", cls=Command)
@click.argument("features", nargs=-1, required=True, metavar="FEATURES...")
@click.option("-o", "--output", required=True, metavar="OUT", help=".zarr, .tsv, .csv or .parquet.")
@data_options
@chain_options
@seed_option
@click.option("--save-model", metavar="FILE", help="Keep the fitted forest and basis.")
@click.option("--model", metavar="FILE", help="Apply a saved forest and basis.")
@force_option
@where_options
@json_option
def features_command(
    data: DataSource,
    output: str,
    min_positives: int,
    chain: Callable[..., Chain],
    seed: int,
    save_model: str | None,
    model: str | None,
    force: bool,
    where: Where,
    as_json: bool,
) -> None:
    """Induce features from trees, and reduce them by PCA.

    FEATURES are tables, protein-feature pairs, STRING links, sequence hits, embeddings or ARFF.
    With --truth, induction is on, and is EFI unless --induce says otherwise.

    hemdag features domains.tsv --pca -o features.zarr
    """
    from hemdag_dist.workflows.features import InductionJob, make_features
    from hemdag_dist.workflows.output import make_output

    steps = chain(seed, "efi" if data.truth else None)
    job = InductionJob(data, steps, min_positives, model, save_model)
    with printing_beside(target := make_output(output, force=force)):
        print_summary(make_features(job, target, where), as_json)


_OF_FEATURES = """
    --feature-format --learner --set --folds --induce --joint --trees --leaf-size --out-of-bag
    --omega --neighbors --pca --components
"""
_FOR_FEATURES, _FOR_FASTA = "is for features, not for a FASTA file", "needs a FASTA file as input"
inputs_argument = click.argument("features", nargs=-1, required=True, metavar="FASTA|FEATURES...")


@click.command("train", cls=Command)
@inputs_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The model, such as my.model.")
@data_options
@sequences.embedding_option(
    "For FASTA: an ESM model, or none for homology alone. [default: facebook/esm2_t6_8M_UR50D]",
    "NAME|FOLDER|none",
)
@click.option(
    "--learner",
    default="extra-trees",
    show_default=True,
    metavar="NAME",
    help="Such as ridge, kernel-ridge, blend, random-forest or svm. A wrong name lists them all.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    callback=_key_values,
    metavar="KEY=VALUE",
    help="A setting of the learner.",
)
@click.option(
    "--folds",
    type=click.IntRange(2),
    metavar="N",
    help="Cross-validate: write out-of-fold scores to -o, and no model.",
)
@chain_options
@seed_option
@force_option
@where_options
@sequences.scratch_option
@json_option
def train_command(
    data: DataSource,
    output: str,
    min_positives: int,
    embedding: str | None,
    learner: str,
    settings: dict[str, object],
    folds: int | None,
    chain: Callable[..., Chain],
    seed: int,
    force: bool,
    where: Where,
    scratch: str | None,
    as_json: bool,
) -> None:
    """Fit a predictor to annotated sequences, or a flat learner to features.

    From FASTA, it learns to combine DIAMOND's hits, learners on embeddings and term frequencies.
    The store of `hemdag embed` may follow the FASTA file. From features, --learner chooses:

    For all terms at once: extra-trees, ridge, kernel-ridge, multilabel-mlp, blend.

    A model for each term: decision-tree, glm, lda, logitboost, mlp, naive-bayes, random-forest,
    svm, bagged-trees, gradient-boosting, knn.

    Baselines: frequency, neighbor-vote.

    hemdag train swissprot.fasta --truth known.gaf --ontology go-basic.obo -o my.model

    hemdag train domains.tsv --truth known.gaf --ontology go-basic.obo -o my.model
    """
    from hemdag_dist.learning.catalog import make_learner
    from hemdag_dist.workflows.output import make_output
    from hemdag_dist.workflows.sequences.inputs import SequenceSource
    from hemdag_dist.workflows.train import TrainingJob, cross_validate, train

    if fasta := SequenceSource.among(data.features.paths, embedding, scratch):
        from hemdag_dist.workflows.sequences.train import SequenceJob, train_on_sequences

        sequences.refuse_flags(_OF_FEATURES, _FOR_FEATURES)
        if data.truth is None:
            raise click.UsageError("training on a FASTA file needs --truth and --ontology")
        asked = SequenceJob(fasta, data.truth, data.ontology, data.proteins, min_positives, seed)
        sequences.print_training(train_on_sequences(asked, output, force, where), as_json)
        return
    sequences.refuse_flags("--embedding --scratch", _FOR_FASTA)
    job = TrainingJob(data, chain(seed), make_learner(learner, settings, seed), min_positives, seed)
    if not folds:
        print_summary(train(job, output, force, where), as_json)
        return
    if output.endswith(".model"):
        raise click.UsageError("--folds writes scores, not a model: end -o in .zarr or .tsv")
    with printing_beside(scores := make_output(output, force=force)):
        print_summary(cross_validate(job, folds, scores, where), as_json)


@click.command("predict", cls=Command)
@click.argument("model")
@inputs_argument
@feature_format_option
@sequences.moved_embedding_option
@prior_option
@bounds_options
@output_options
@each_options
@where_options
@sequences.scratch_option
@json_option
def predict_command(
    model: str,
    features: tuple[str, ...],
    feature_format: str | None,
    embedding: str | None,
    prior: bool,
    bounds: BoundsSource,
    output: Output,
    where: Where,
    scratch: str | None,
    dispatch: Dispatcher,
    as_json: bool,
) -> None:
    """Score proteins with a model of `hemdag train`.

    From FASTA, the scores are consistent and calibrated; the store of `hemdag embed` may follow
    the FASTA file. From features they are flat, and a .zarr output is ready for `hemdag correct`.

    hemdag predict my.model proteome.faa -o annotations.tsv

    hemdag predict my.model new-domains.tsv -o flat.zarr
    """
    from hemdag_dist.io.store import files
    from hemdag_dist.workflows.inputs import Inputs
    from hemdag_dist.workflows.sequences.inputs import SequenceSource

    sequences.refuse_flags("--dropped-ids", "is for files of scores; a model's terms are all known")
    if not dispatch.each:  # there, no one input may stop the others
        is_fasta = SequenceSource.among(features, embedding, scratch)
        unused = (
            (_OF_FEATURES, _FOR_FEATURES) if is_fasta else ("--embedding --scratch", _FOR_FASTA)
        )
        sequences.refuse_flags(*unused)
    elif not where.is_threads:  # workers need not share our working directory
        model = files.absolute(model)
    workflow = partial(_predict, model, feature_format, embedding, scratch, prior)
    dispatch(workflow, Inputs(features, where=where), output, bounds, as_json)


def _predict(
    model: str,
    feature_format: str | None,
    embedding: str | None,
    scratch: str | None,
    prior: bool,
    inputs: Inputs,
    output: Output,
    bounds: BoundsSource,
) -> Mapping[str, object]:
    from hemdag_dist.io.features import FeatureSource
    from hemdag_dist.workflows.sequences.inputs import SequenceSource
    from hemdag_dist.workflows.sequences.predict import predict_sequences
    from hemdag_dist.workflows.train import predict

    paths = tuple(map(str, inputs.paths))
    if fasta := SequenceSource.among(paths, embedding, scratch):
        return predict_sequences(model, fasta, output, inputs.where, bounds, prior=prior)
    if prior:
        raise InputError(f"--prior {_FOR_FASTA}, and a model that was trained on sequences")
    return predict(model, FeatureSource(paths, feature_format), output, inputs.where, bounds)
