"""The JSON file of a learned combination. docs/combining.md describes the format."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hemdag_dist.combination.stacking import CORRECTIONS, Stacker, TermStatistics, count_inputs
from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.saving import save_json
from hemdag_dist.io.source import Source
from hemdag_dist.version import __version__

log = logging.getLogger(__name__)

FORMAT, VERSION = "hemdag-combination", 2
MOST_UNITS, LARGEST = 1024, 1e12  # so that no sum overflows
_NUMBERS = [one.name for one in fields(TermStatistics) if one.name not in ("terms", "anchors")]


@dataclass(frozen=True)
class SavedCombination:
    """A learned combination, with the names of its sources and the scale of their scores."""

    evidence: Stacker | None  # None in version 1 of the file
    prior: Stacker
    sources: Sequence[str]
    normalize: str | None = None
    proteins: Sequence[str] = ()  # whose labels it was learned from
    curves: Mapping[str, object] | None = None  # for `--min-score`
    curves_have_prior: bool = False

    def resolve_normalization(self, requested: str | None) -> str | None:
        """A network is fitted to one scale, so the sources are normalised as they were then."""
        if requested not in (None, self.normalize):
            learned_with = f"--normalize {self.normalize}" if self.normalize else "no --normalize"
            raise InputError(
                f"the combination was learned with {learned_with}, and --normalize is now "
                f"{requested}. Leave it out; `hemdag convert` rescales a source first"
            )
        return self.normalize

    def get_model(self, prior: bool) -> Stacker | None:
        return self.prior if prior else self.evidence

    def match_source_indices(self, names: Sequence[str]) -> list[int]:
        """Which saved source each given one is: by name, or by a like name. Never by order."""
        if len(names) == len(self.sources) == 1:
            return [0]
        saved = {words: index for index, words in _own_words(self.sources).items()}
        indices = {
            names[index]: saved[words]
            for index, words in _own_words(names).items()
            if words in saved
        }
        same = {name: self.sources.index(name) for name in names if name in self.sources}
        indices = {name: index for name, index in indices.items() if index not in same.values()}
        indices |= same
        missing = [name for index, name in enumerate(self.sources) if index not in indices.values()]
        if unmatched := [name for name in names if name not in indices]:
            raise InputError(
                f"the combination was learned from {', '.join(self.sources)}, and none of them is "
                f"named like {examples(unmatched)}. Give each source its saved name, as in "
                f"{(missing or self.sources)[0]}=FILE"
            )
        if alike := [f"{n} for {self.sources[indices[n]]}" for n in indices if n not in same]:
            log.info(f"By their names, taking {', '.join(alike)}")
        if missing:
            log.warning(
                f"The combination was also learned from {examples(missing)}, which now counts as "
                "having seen no protein. The scores are less well calibrated"
            )
        return [indices[name] for name in names]


def _own_words(names: Sequence[str]) -> dict[int, frozenset[str]]:
    """By place, the words that tell a name from the others: `blast`, of `yeast_blast`.

    A number is no word, as in `pred_2` it says only where the file stood.
    """
    words = [frozenset(re.findall(r"[^\W\d_][^\W_]*", name.lower())) for name in names]
    common = frozenset.intersection(*words) if words[1:] else frozenset()
    return {
        at: one - common for at, one in enumerate(words) if one - common and words.count(one) == 1
    }


def save_combination(path: str, saved: SavedCombination) -> None:
    models = {"evidence": saved.evidence, "prior": saved.prior}
    head = {"format": FORMAT, "version": VERSION, "written_by": f"hemdag-dist {__version__}"}
    about = {"sources": saved.sources, "normalize": saved.normalize, "proteins": saved.proteins}
    body = {"models": {name: _encode_model(model) for name, model in models.items() if model}}
    curves = {"curves": saved.curves, "curves_have_prior": saved.curves_have_prior}
    save_json(path, head | about | body | (curves if saved.curves else {}), indent=None)


def _encode_model(model: Stacker) -> dict[str, object]:
    namespaces = {
        name: {"terms": one.terms.tolist(), "anchors": one.anchors.tolist()}
        | {key: _shortest(getattr(one, key)) for key in _NUMBERS}
        | {"units": _shortest(model.units[name])}
        for name, one in model.statistics.items()
    }
    return {"correction": model.correction, "namespaces": namespaces}


def _shortest(array: np.ndarray) -> object:
    """With the fewest digits that read back as the same single-precision numbers."""
    return array.astype(str).astype(float).tolist()


def is_combination(content: object) -> bool:
    return isinstance(content, dict) and content.get("format") == FORMAT


def load_combination(path: str) -> SavedCombination:
    source = Source(path)
    if not is_combination(content := source.json()):
        raise InputError(
            f"{source} does not hold a combination. `hemdag combine` writes one with --truth and "
            "--save-params; what `hemdag tune` writes is for `hemdag correct`"
        )
    if content.get("version") not in (1, VERSION):
        raise InputError(
            f"{source} is in version {content.get('version')!r} of its format, and this hemdag "
            f"reads up to version {VERSION}. Upgrade hemdag-dist"
        )
    try:
        content = _migrate_version_1(content) if content["version"] == 1 else content
        names = list(map(str, content["sources"]))
        _require(len(set(names)) == len(names) > 0, "its sources are empty or repeated")
        models = {
            key: _decode_model(encoded, len(names)) for key, encoded in content["models"].items()
        }
        about = content["normalize"], list(map(str, content["proteins"]))
        curves = content.get("curves"), bool(content.get("curves_have_prior"))
        return SavedCombination(models.get("evidence"), models["prior"], names, *about, *curves)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{source} is damaged ({what}). Run `hemdag combine` again") from None


def _migrate_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 holds only the network with a prior, at its top level."""
    return content | {"models": {"prior": content}, "proteins": [], "curves_have_prior": True}


def _decode_model(content: dict[str, Any], source_count: int) -> Stacker:
    _require(content["correction"] in CORRECTIONS, "its correction is unknown")
    parts = content["namespaces"].items()
    statistics = {name: _statistics(part, source_count) for name, part in parts}
    units = {name: _units(part["units"], source_count) for name, part in parts}
    _require(bool(units), "it has no namespace")
    return Stacker(statistics, units, content["correction"])


def _statistics(given: dict[str, list], n_sources: int) -> TermStatistics:
    """The kernels check no index, so every shape is checked here."""
    terms, anchors = np.array(list(map(str, given["terms"])), str), np.array(given["anchors"], int)
    found = TermStatistics(terms, anchors=anchors, **{key: _floats(given[key]) for key in _NUMBERS})
    shares = found.frequency, found.mean_scores, found.precision, found.stand_in
    n_rows, context = len(terms) + 1, found.context
    shapes = [(n_rows,), (n_rows, n_sources), (n_rows, n_sources), (n_sources, 2)]
    _require([share.shape for share in shares] == shapes, "its lists differ in length")
    _require(all(((one >= 0) & (one <= 1)).all() for one in shares), "a share is out of range")
    _require(anchors.ndim == 1 and np.isin(anchors, range(len(terms))).all(), "an anchor is amiss")
    is_whole = context.ndim == 2 and len(context) == len(anchors) + 1
    _require(is_whole and (context[:-1] >= 0).all(), "its context is amiss")
    return found


def _units(given: list, n_sources: int) -> np.ndarray:
    units, (n_inputs, n_monotone) = _floats(given), count_inputs(n_sources)
    _require(units.shape[1:] == (n_inputs + 2,) and len(units) <= MOST_UNITS, "its units are amiss")
    _require((units[:, [*range(n_monotone), -1]] >= 0).all(), "a weight is negative")
    return units


def _floats(given: list) -> np.ndarray:
    numbers = np.array(given, float)
    _require((np.abs(numbers) < LARGEST).all(), "a number is out of range")
    return numbers.astype(np.float32)


def _require(condition: bool | np.bool_, what: str) -> None:
    if not condition:
        raise ValueError(what)
