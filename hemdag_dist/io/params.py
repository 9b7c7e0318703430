"""The JSON file of tuned parameters. docs/tuning.md describes the format."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from hemdag_dist.correction import Settings
from hemdag_dist.errors import InputError
from hemdag_dist.io.saving import save_json
from hemdag_dist.io.source import Source
from hemdag_dist.kernels.learned import N_INPUTS
from hemdag_dist.tuning.learned import LearnedModel
from hemdag_dist.tuning.params import Choice, Params
from hemdag_dist.version import __version__

FORMAT, VERSION = "hemdag-params", 1
MOST_UNITS, LARGEST = 1024, 1e12  # so that no sum overflows
LOGIT_STATS = ("mean", "spread")


def to_json(params: Params) -> dict[str, object]:
    optional = {"curves": params.curves, "training_proteins": list(params.training_proteins)}
    return {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"hemdag-dist {__version__}",
        "normalize": params.normalize,
        "namespaces": {name: _of_choice(choice) for name, choice in params.choices.items()},
    } | {key: value for key, value in optional.items() if value}


def _of_choice(choice: Choice) -> dict[str, object]:
    if isinstance(choice, Settings):
        by_term = {"threshold": choice.threshold} if isinstance(choice.threshold, Mapping) else {}
        return choice.description() | by_term
    logit_stats = dict(zip(LOGIT_STATS, choice.logit_stats.T.tolist(), strict=True))
    network = {"terms": list(choice.terms), **logit_stats, "units": choice.units.tolist()}
    return {"method": "learned", "solver": choice.solver or "gpav", **network}


def from_json(content: object, source: str) -> Params:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(
            f"{source} does not hold tuned parameters, or is cut off. Make them with `hemdag tune`"
        )
    if content.get("version") != VERSION:
        raise InputError(
            f"{source} is in version {content.get('version')} of its format, and this hemdag "
            f"reads version {VERSION}. Upgrade hemdag-dist"
        )
    try:
        choices = {name: _as_choice(**one) for name, one in content["namespaces"].items()}
        _require(bool(choices), "it has no namespace")
        proteins = content.get("training_proteins", [])
        is_id_list = isinstance(proteins, list) and all(isinstance(id_, str) for id_ in proteins)
        _require(is_id_list, "training_proteins is not a list of strings")
        return Params(choices, content["normalize"], training_proteins=proteins)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("() ")[-1]
        raise InputError(f"{source} is damaged ({what}). Run `hemdag tune` again") from None


def _as_choice(method: str, **given: Any) -> Choice:
    if method != "learned":
        _require("term_weights" not in given, "term weights do not belong here")
        return Settings(method, **given)
    terms, units = tuple(map(str, given["terms"])), np.array(given["units"], float)
    logit_stats = np.array([given[name] for name in LOGIT_STATS], float).T.copy()
    _require(logit_stats.shape == (len(terms) + 1, len(LOGIT_STATS)), "its lists differ in length")
    _require(units.shape[1:] == (N_INPUTS + 2,) and len(units) <= MOST_UNITS, "its units are amiss")
    is_sound = (np.abs(logit_stats) < LARGEST).all() and (np.abs(units) < LARGEST).all()
    _require(bool(is_sound and (logit_stats[:, 1] > 0).all()), "a number is out of range")
    return LearnedModel(terms, logit_stats, units, Settings(solver=given["solver"]).solver)


def _require(condition: bool, what: str) -> None:
    if not condition:
        raise ValueError(what)


MOST_BYTES = 2**27  # a model for the whole Gene Ontology takes 2 MB


def save_params(path: str, params: Params) -> None:
    save_json(path, to_json(params))


def load_params(path: str) -> Params:
    with Source(path).open() as file:
        text = file.read(MOST_BYTES)
    try:
        content = json.loads(text)
    except ValueError, RecursionError:
        content = None
    return from_json(content, path)
