"""The keys of a pipeline's TOML file, and which need each other. See docs/pipelines.md."""

import os
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
)
from pydantic_core import ErrorDetails

from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.io.source import Source


def _located(path: str, info: ValidationInfo) -> str:
    """Paths start from the config's own folder."""
    folder = (info.context or {})["folder"]
    if "://" in path:
        return path
    joined = os.path.join(folder, os.path.expanduser(path))
    return joined if "://" in joined else os.path.normpath(joined)


def _located_if_folder(name: str, info: ValidationInfo) -> str:
    return path if os.path.isdir(path := _located(name, info)) else name


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _as_words(value: object) -> object:
    """`"a,b"` means `["a", "b"]`, as in a flag."""
    return [one.strip() for one in value.split(",")] if isinstance(value, str) else value


def _with_commas(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, list) else value


def _in_one_spelling(value: object) -> object:
    spelled = str(value).lower().replace("_", "-").replace(" ", "-")
    return spelled.replace("hold-out", "holdout")


Path = Annotated[str, Field(min_length=1), AfterValidator(_located)]
Paths = Annotated[list[Path], BeforeValidator(_as_list)]
Words = Annotated[list[str], BeforeValidator(_as_words)]
Grid = Annotated[list[float], BeforeValidator(_as_list)]


class Section(BaseModel, extra="forbid", strict=True):
    """A table of the TOML file. An unknown key, or a value of another type, is refused."""


class DataSection(Section):
    """[data]: the features or scores, the ontology and the annotations."""

    features: Paths = []
    feature_format: str | None = None
    scores: Paths = []
    normalize: Literal["percent", "max", "quantile", "sigmoid"] | None = None
    merge: bool = False
    ontology: Path | None = None
    relations: Words = []
    namespace: Words = []
    annotations: Path | None = None
    annotation_format: str | None = None
    evidence: Words = []
    id_map: Path | None = None
    alias_source: str | None = None
    min_positives: int = Field(10, ge=1)


class SequencesSection(Section):
    """[sequences]: FASTA files to train on and to annotate."""

    train: Paths = Field(min_length=1)
    embedding: Annotated[str, AfterValidator(_located_if_folder)] | None = None
    predict: Paths = []
    prior: bool = False


class LaterSection(Section):
    """[split.later]: the later annotations of a time-lapse. What is left out is as in [data]."""

    annotations: Path
    annotation_format: str | None = None
    evidence: Words | None = None
    id_map: Path | None = None
    alias_source: str | None = None


class SplitSection(Section):
    """[split]: how proteins are divided between training and testing."""

    kind: Annotated[
        Literal["cross-validation", "holdout", "time-lapse"], BeforeValidator(_in_one_spelling)
    ] = "cross-validation"
    folds: int = Field(5, ge=2, le=100)
    test: Path | None = None
    test_share: float = Field(0.2, ge=0.01, le=0.9)
    valid: Path | None = None
    later: LaterSection | None = None


class InductionSection(Section, extra="allow"):
    """[induction]: EFI or EEFI. Other keys are its settings, which it checks itself."""

    name: str = "efi"


class PcaSection(Section):
    """[pca]: the reduction of the features to principal components."""

    components: int | None = Field(None, ge=1)


class LearnerSection(Section, extra="allow"):
    """[[learner]]: one flat learner. Other keys are its settings."""

    name: str
    label: str | None = None


class CombineSection(Section):
    """[combine]: how the learners' or the predictors' scores become one."""

    rule: Annotated[
        Literal["mean", "max", "noisy-or", "learned"], BeforeValidator(_in_one_spelling)
    ] = "mean"
    weights: Grid | None = None
    params: Path | None = None
    prior: bool = False


class BoundsSection(Section):
    """[bounds]: the taxon, and known and excluded terms."""

    taxon: Annotated[str, BeforeValidator(_as_text)] | None = None
    taxon_map: Path | None = None
    taxonomy: Path | None = None
    taxon_constraints: Paths = []
    known: Path | None = None
    exclude_terms: Path | None = None


class TuningSection(Section):
    """[tuning]: the choice of a correction method on the training proteins."""

    method: Annotated[str, BeforeValidator(_with_commas)] = "auto"
    metric: str = "auprc"
    ia: Path | None = None
    folds: int = 5
    threshold: Grid | None = None
    weight: Grid | None = None
    tau: Grid | None = None
    learn_thresholds: bool = False
    roots: bool = False
    scored_only: bool = False
    solver: str | None = None
    missing: str = "fill"


class CorrectionSection(Section):
    """[correction]: the methods to apply, and their parameters."""

    methods: Words = Field(["isodescensTAU"], min_length=1)
    threshold: float | None = None
    weight: float | None = None
    tau: float | None = None
    solver: str | None = None
    missing: str = "fill"


class EvaluationSection(Section):
    """[evaluation]: how the metrics are computed."""

    ia: Path | None = None
    step: float = 0.01
    roots: bool = False
    scored_only: bool = False
    min_positives: int = 1
    bootstrap: int = 0


class ReportSection(Section):
    """[report]: asks for the HTML report, and has no keys."""


class Config(Section):
    """A whole TOML file of `hemdag run`."""

    output: Path
    seed: int = Field(0, ge=0)
    data: DataSection
    sequences: SequencesSection | None = None
    split: SplitSection | None = None
    induction: InductionSection | None = None
    pca: PcaSection | None = None
    learner: Annotated[list[LearnerSection], BeforeValidator(_as_list)] = []
    combine: CombineSection | None = None
    bounds: BoundsSection | None = None
    tuning: TuningSection | None = None
    correction: CorrectionSection | None = None
    evaluation: EvaluationSection | None = None
    report: ReportSection | None = None


_SECTIONS = {
    kind.__name__.removesuffix("Section").lower(): kind for kind in Section.__subclasses__()
}


def read_config(path: str) -> Config:
    """Read a config. One message names all its faults of form."""
    content = Source(path).toml()
    try:
        return Config.model_validate(content, context={"folder": os.path.dirname(path)})
    except ValidationError as error:
        raise InputError(f"{path}: " + "\n".join(map(_explain, error.errors()))) from None


def _explain(fault: ErrorDetails) -> str:
    *sections, key = [one for one in fault["loc"] if isinstance(one, str)]
    place = f" in [{'.'.join(sections)}]" if sections else ""
    if fault["type"] == "extra_forbidden":
        return _unknown_key(key, place, _SECTIONS[sections[-1] if sections else "config"])
    if fault["type"] == "missing":
        return f"{key} is missing{place}"
    if fault["type"] == "model_type":
        return f"{key}{place} must be a section: write [{'.'.join([*sections, key])}] on a line"
    wanted = fault["msg"].replace("Input should", "it must")
    return f"{key}{place} is {reprlib.repr(fault['input'])}; {wanted[0].lower()}{wanted[1:]}"


def _unknown_key(key: str, place: str, section: type[Section]) -> str:
    homes = _homes(key)
    if not homes and not section.model_fields:
        return f"there are no keys{place}; leave out {key}"
    if not homes:
        return str(unknown_choice(f"key{place}", key, section.model_fields))
    odd = {"config": "above the first section", "later": "in [split.later]"}
    home = " or ".join(odd.get(name, f"in [{name}]") for name in homes)
    return f"{key} cannot stand{place or ' here'}; it belongs {home}"


def _homes(key: str) -> list[str]:
    return [name for name, kind in _SECTIONS.items() if key in kind.model_fields]


_KEY_OF_FLAG = {"truth": "annotations", "truth_format": "annotation_format"}
_ONLY_IN_CONVERT = {"--max-unknown", "--format", "--columns", "--truth-columns", "--obsolete"}
_FLAG = re.compile(r"`[^`]*`|(?<![^\s(])--([a-z-]+)(?: (percent|max|quantile|sigmoid)\b)?")


@contextmanager
def advising_keys() -> Iterator[None]:
    """The workflows' errors advise flags. Within this, they advise a config's keys."""

    def as_key(flag: re.Match[str]) -> str:
        name = (flag[1] or "").replace("-", "_")
        key = _KEY_OF_FLAG.get(name, name.removeprefix("truth_"))
        value = f' = "{flag[2]}"' if flag[2] else ""
        homes = " or ".join(f"[{one}]" for one in _homes(key) if one not in ("config", "later"))
        return f"{key}{value} in {homes}" if homes else flag[0]

    try:
        yield
    except InputError as error:
        message = _FLAG.sub(as_key, str(error))
        if _ONLY_IN_CONVERT & set(message.split()):
            message += ". A config has no key for that: prepare the file with `hemdag convert`"
        raise InputError(message) from None


_KEYS_OF_KIND = {
    "cross-validation": {"folds"},
    "holdout": {"test", "test_share", "valid"},
    "time-lapse": {"later", "valid"},
}
_OF_ANNOTATIONS = {"annotation_format", "evidence", "id_map", "alias_source"}


def check_stages(config: Config) -> None:
    """Refuse sections and keys that lack what they need, or exclude each other."""
    if config.sequences:
        _check_with_sequences(config)
        return
    faults = [*_of_data(config.data), *(_of_split(config.split) if config.split else ())]
    faults += _with_scores(config) if config.data.scores else _with_features(config)
    for name in ("report", "bounds"):
        if getattr(config, name) and not (config.correction or config.tuning or config.combine):
            faults.append(f"[{name}] needs [correction] or [tuning], or [combine]")
    faults += _of_combine(config, config.combine) if config.combine else ()
    if faults:
        raise InputError("\n".join(faults))


def _check_with_sequences(config: Config) -> None:
    """That predictor chooses its own learners and correction, and validates itself."""
    sections = config.model_fields_set - {"output", "seed", "data", "sequences", "bounds"}
    own = {"ontology", "relations", "namespace", "annotations", "min_positives", *_OF_ANNOTATIONS}
    others = [f"[{name}]" for name in sorted(sections)]
    others += [f"{key} in [data]" for key in sorted(config.data.model_fields_set - own)]
    faults = [f"{one} does not go with [sequences]" for one in others]
    if not (config.data.annotations and config.data.ontology):
        faults.append("[sequences] needs annotations and an ontology in [data]")
    if config.bounds and config.sequences and not config.sequences.predict:
        faults.append("[bounds] needs predict in [sequences]")
    if config.sequences and config.sequences.prior and not config.sequences.predict:
        faults.append("prior in [sequences] needs predict")
    if faults:
        raise InputError("\n".join(faults))


def _of_data(data: DataSection) -> Iterator[str]:
    if bool(data.features) == bool(data.scores):
        yield "[data] needs features or, to start from another predictor's output, scores; not both"
    if data.annotations is None:
        for key in sorted(data.model_fields_set & _OF_ANNOTATIONS):
            yield f"{key} in [data] needs annotations"
    elif (
        data.features and not data.ontology and not any(".arff" in f.lower() for f in data.features)
    ):
        yield "annotations in [data] need an ontology"
    if data.normalize and not data.scores:
        yield "normalize in [data] is for scores"
    if data.merge and not data.scores:
        yield "merge in [data] is for scores"


def _of_combine(config: Config, combine: CombineSection) -> Iterator[str]:
    if combine.params and combine.model_fields_set - {"params", "prior"}:
        yield "params in [combine] takes the place of rule and weights: leave those out"
    if combine.rule != "learned":
        return
    if combine.weights:
        yield "the learned rule in [combine] takes no weights"
    if config.data.scores and not config.data.annotations:
        yield "the learned rule in [combine] needs annotations in [data]"
    if config.evaluation and not config.split:
        yield "the learned rule with [evaluation] needs [split], so that no protein serves both"


def _of_split(split: SplitSection) -> Iterator[str]:
    for key in sorted(split.model_fields_set - _KEYS_OF_KIND[split.kind] - {"kind"}):
        kind = next(kind for kind, keys in _KEYS_OF_KIND.items() if key in keys)
        yield f'{key} in [split] needs kind = "{kind}"'
    if {"test", "test_share"} <= split.model_fields_set:
        yield "[split] takes test or test_share, not both"
    if split.kind == "time-lapse" and split.later is None:
        yield "a time-lapse needs the section [split.later], with the later annotations"


def _with_features(config: Config) -> Iterator[str]:
    if config.learner:
        if config.evaluation and not config.split:
            yield "[evaluation] needs [split]: a learner cannot be tested on its training proteins"
        return
    for name in ("split", "combine", "tuning", "correction", "evaluation"):
        if getattr(config, name):
            yield f"[{name}] needs a [[learner]], or scores in [data]"
    if config.data.annotations and not config.induction:
        yield "annotations in [data] need [induction] or a [[learner]]"
    if not (config.induction or config.pca):
        yield "there is nothing to do: add [induction], [pca] or a [[learner]]"


def _with_scores(config: Config) -> Iterator[str]:
    for name in ("induction", "pca", "learner"):
        if getattr(config, name):
            yield f"[{name}] needs features in [data], in place of scores"
    for name in ("split", "tuning", "evaluation"):
        if getattr(config, name) and not config.data.annotations:
            yield f"[{name}] needs annotations in [data]"
    if config.tuning and config.evaluation and not config.split:
        yield "[tuning] with [evaluation] needs [split], so that no protein is used for both"
    if not (config.combine or config.tuning or config.correction or config.evaluation):
        yield "there is nothing to do: add [combine], [tuning], [correction] or [evaluation]"
