"""Learners by the names that commands and configs use."""

from collections.abc import Mapping

from hemdag_dist.errors import InputError, unknown_choice
from hemdag_dist.learning.baselines import Frequency, NeighborVote
from hemdag_dist.learning.blend import Blend
from hemdag_dist.learning.estimator import Estimator, Learner
from hemdag_dist.learning.mlp import MultiLabelMLP
from hemdag_dist.learning.per_term import CLASSIFIERS, PerTerm, named_classifier
from hemdag_dist.learning.ridge import KernelRidge, Ridge
from hemdag_dist.learning.trees import ExtraTrees

ALL_TERMS: dict[str, type[Learner]] = {
    "extra-trees": ExtraTrees,
    "ridge": Ridge,
    "kernel-ridge": KernelRidge,
    "multilabel-mlp": MultiLabelMLP,
    "blend": Blend,
    "frequency": Frequency,
    "neighbor-vote": NeighborVote,
}


def make_learner(name: str, settings: Mapping[str, object], seed: int = 0) -> Learner:
    """An unfitted learner. A blend's `learners` are names, or tables of a `name` and settings."""
    key, settings = name.lower().replace("_", "-").replace(" ", "-"), dict(settings)
    if key in CLASSIFIERS:
        theirs = named_classifier(key, {}).get_params()
        for unknown in sorted(settings.keys() - theirs.keys() - PerTerm.rules.keys()):
            raise unknown_choice(f"setting of {key}", unknown, [*PerTerm.rules, *theirs])
        ours = {one: settings.pop(one) for one in PerTerm.rules if one in settings}
        return configured(PerTerm, key, {"classifier": key, "settings": settings, **ours}, seed)
    if key not in ALL_TERMS:
        raise unknown_choice("learner", name, [*ALL_TERMS, *CLASSIFIERS])
    if key == "blend" and isinstance(members := settings.get("learners"), list):
        settings["learners"] = [_member(member, seed) for member in members]
    return configured(ALL_TERMS[key], key, settings, seed)


def configured[Kind: Estimator](
    kind: type[Kind], name: str, settings: Mapping[str, object], seed: int
) -> Kind:
    """An estimator whose settings are checked."""
    known = kind().get_params()
    for unknown in sorted(settings.keys() - known.keys()):
        if not known:
            raise InputError(f"{name} has no settings; leave out {unknown}")
        raise unknown_choice(f"setting of {name}", unknown, known)
    seeded = {"random_state": seed} if "random_state" in known else {}
    estimator = kind(**{**seeded, **settings})
    try:
        estimator.check()
    except InputError as error:
        raise InputError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
    return estimator


def _member(given: object, seed: int) -> Learner:
    settings = dict(given) if isinstance(given, Mapping) else {"name": given}
    if not isinstance(name := settings.pop("name", None), str):
        raise InputError("each of a blend's learners must be a name, or a table with a name")
    return make_learner(name, settings, seed)
