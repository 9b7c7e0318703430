"""Finding term ids in a table's cells: alone, in lists, beside names, or with scores attached."""

import re
from collections.abc import Iterable
from functools import cached_property

from hemdag_dist.io.batches import Request
from hemdag_dist.io.table import MISSING

# An id with a prefix. OWL writes an underscore for the colon, and R a dot.
PREFIXED_ID = re.compile(r"(?<![A-Za-z])[A-Za-z]{1,12}(?::\d+(?:\.(?:n?\d+|-))*|[_.]\d{7}(?!\d))")
EC_NUMBER = re.compile(r"(?:EC:)?[1-7]\.(?:\d+|-)\.(?:\d+|-)\.(?:n?\d+|-)", re.IGNORECASE)
USUAL_PREFIXES = ("GO", "HP", "DOID")
BLANKS = frozenset([*MISSING, ".", "--", "---", "---NA---", "na", "none", "?"])

# What annotation pipelines list among their terms: enzymes, domains and pathways.
_CROSS_REFERENCE = re.compile(
    rf"{EC_NUMBER.pattern}|(?:EC|Pfam|InterPro|KEGG|KO|MetaCyc|Reactome):.+|(?:IPR|PF|K)\d{{5,}}",
    re.IGNORECASE,
)
# Ids of the same form as a term's that name genes, papers, diseases, taxa or evidence.
_NOT_OF_TERMS = {"ECO", "SO", "PMID", "REF", "MGI", "HGNC", "RGD", "OMIM", "TAXON", "NCBITAXON"}
# The usual cases, which are read without a look at each id.
_GO_ID = re.compile(r"GO:(?<![A-Za-z]GO:)\d{7}(?!\d)")
_SCORED_GO_LIST = re.compile(r"(?:GO:\d{7}\|[\d.]++(?:\t|$))++")
_TOKEN = re.compile(r"""[^\s;,|`^()\[\]'"]+""")
_NUMBER = r"[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:[eE][-+]?\d+)?%?|NA|NaN|nan"
_MOST_CACHED = 2**18


class TermFinder:
    """Finds the ids of one ontology in cells, and passes over all other text.

    Ids with one of the `prefixes` are found anywhere in a cell, known to the ontology or not.
    Without prefixes, as for FunCat or EC numbers, a cell is cut into words, which are looked up.
    With `pads`, a cell of digits is an id of GO that has lost its prefix and perhaps its zeros.
    """

    def __init__(self, request: Request, prefixes: Iterable[str] = (), pads: bool = False) -> None:
        self.request, self.prefixes, self.pads = request, frozenset(prefixes), pads
        self._cache: dict[str, tuple[str, ...]] = {}

    @classmethod
    def of(cls, rows: Iterable[list[str]], request: Request) -> TermFinder:
        """A finder for the ontology's kind of id if these rows have any, else the likeliest."""
        rows, plain = list(rows), cls(request)
        text = "\t".join(cell for cells in rows for cell in cells)
        ids = {one: _prefix(one) for one in PREFIXED_ID.findall(text)}
        if known := {prefix for one, prefix in ids.items() if plain._known(one)}:
            return cls(request, known)
        if request.knows and any(map(plain._known, {*_TOKEN.findall(text), *text.split("\t")})):
            return plain
        for prefix in (*USUAL_PREFIXES, "EC"):
            if prefix in ids.values():
                return cls(request, [prefix])
        later = PREFIXED_ID.findall("\t".join(cell for cells in rows for cell in cells[1:]))
        others = {_prefix(one) for one in later if request.is_term(one)}
        return cls(request, others - _NOT_OF_TERMS)

    def ids(self, cell: str) -> tuple[str, ...]:
        """The term ids in a cell."""
        found = self._cache.get(cell)
        if found is None:
            found = self._search(cell)
            if len(cell) < 40 and len(self._cache) < _MOST_CACHED:
                self._cache[cell] = found
        return found

    def _search(self, cell: str) -> tuple[str, ...]:
        usual = _GO_ID.findall(cell) if "GO" in self.prefixes else []
        if usual and len(usual) == cell.count(":") and "GO_" not in cell:
            return tuple(usual)
        if len(cell) < 200 and (known := self._known(cell)):
            return (known,)
        if self.pads and cell.isdecimal():
            return (f"GO:{cell:0>7}",)
        words = (PREFIXED_ID if self.prefixes else _TOKEN).findall(cell)
        if words == [cell]:
            is_ours = _prefix(cell) in self.prefixes if self.prefixes else EC_NUMBER.fullmatch(cell)
            return (cell,) if is_ours else ()
        found = [id_ for word in words for id_ in self.ids(word)]
        if found and not self.prefixes:  # ids that the ontology lacks are counted, not lost
            found += [word for word in words if not self.ids(word) and looks_like_an_id(word)]
        return tuple(found)

    def _known(self, word: str) -> str | None:
        """The word as the ontology spells it, if it is one of its ids."""
        knows = self.request.knows
        if knows is None or not word:
            return None
        if knows(word):
            return word
        if EC_NUMBER.fullmatch(word):
            other = word[3:] if ":" in word else f"EC:{word}"
            return other if knows(other) else None
        return None

    def is_foreign(self, cell: str) -> bool:
        """Whether a cell without terms holds an enzyme, a domain or a pathway in their place."""
        return bool(self.prefixes and _CROSS_REFERENCE.fullmatch(cell))

    def scored_ids(self, cell: str) -> list[tuple[str, str]]:
        """The ids that carry a score, as in `GO:0005515|0.9` or `GO:0005515 (0.9)`, with it."""
        return self._scored.findall(cell)

    def plainly_scored(self, text: str) -> tuple[list[str], list[str]] | None:
        """The ids and scores, if the text is just `GO:0005515|0.9` cells between tabs."""
        if not _SCORED_GO_LIST.fullmatch(text):
            return None
        words = text.replace("|", "\t").split("\t")
        return words[::2], words[1::2]

    @cached_property
    def _scored(self) -> re.Pattern[str]:
        term = PREFIXED_ID.pattern if self.prefixes else r"(?<![^\s;,|])[^\s;,|]+"
        between_bars = r"\|(?![\d.,]+(?:\||$|\t)|\w+:\d)[^|\t]*(?=\|)"
        before_brackets = r" (?:(?![A-Z]:\d)[^\t]){1,400}?(?= [(\[]\d\.\d)"
        name = f"(?:{between_bars}|{before_brackets})?" if self.prefixes else f"(?:{between_bars})?"
        mark = r"""['"]?(?: ?[|:=/(\[,] ?| )""" if self.prefixes else r"\|"
        end = r"(?=[)\]}\t]| *(?:[;,|](?!\d+-)|$)| +\S+[:|]\d)"
        return re.compile(rf"({term}){name}{mark}({_NUMBER}){end}")


def looks_like_an_id(word: str) -> bool:
    return " " not in word and any(map(str.isdigit, word))


def _prefix(term: str) -> str:
    return re.split("[:_.]", term, maxsplit=1)[0].upper()
