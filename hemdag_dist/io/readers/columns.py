"""Which columns of a table hold the protein, the terms, the score, the evidence and NOT."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hemdag_dist.errors import InputError, examples
from hemdag_dist.io.batches import CODES, ECO_ID, Request
from hemdag_dist.io.readers.body import (
    GENE,
    OF_TERMS,
    OTHER_ID,
    PROTEIN,
    QUERY,
    SCORE,
    TERM,
    Body,
    holds_fractions,
)
from hemdag_dist.io.readers.terms import BLANKS, EC_NUMBER, PREFIXED_ID, TermFinder
from hemdag_dist.io.table import names, quote, to_number

MOST_COLUMNS = 1000  # among which the roles are looked for


def _with_word(words: str) -> str:
    return f"(.*_)?({words})(_.*)?"


_ANY_ID = f"{QUERY}|{GENE}|{OTHER_ID}"
_KIND_OF_SCORE = ".*_(score|confidence|probability)"
_LOWER_IS_BETTER = "(?!.*score$)" + _with_word(
    "[peq]_?val(ue)?s?|^e$|p_?adj(ust(ed)?)?|fdr|bonferroni|benjamini|expect|rank(ing)?|error|loss|"
    "dist|[a-z]*distances?|dissimilarity|divergence|euclidean|rmsd|uncertainty"
)
_NO_SCORE = "(?!.*score$)" + _with_word(
    "(ncbi_?)?tax(on|onomy|a)?_?(id)?|organism|species|\\w*id|len(gth)?|size|start|stop|end|pos"
    "(ition)?|date|year|pubmed|ref(erence)?|level|depth|count|n|num(ber)?|hits|version|frame|"
    "chr(omosome)?|gi|ox|strand|phase"
)
_SCORE_SYNONYM = _with_word(
    "scores?|conf(idence)?|prob(a|s|ability)?|posterior|likelihood|similarity|reliability|"
    "certainty|ppv|logits?"
)
_GENERATED_NAME = r"(v|x|col|column|field|unnamed)?_?\d*"
_HIT = _with_word(
    "s(seq|acc)\\w*|subject|(best|top|blast)?_?hit|homolog(ue)?|ortholog(ue)?|donor|template|match"
)
_ACCESSION = "(uniprot|accession|entry|target)(_?id|_accession)?"
_DISPLAY_NAME = "(gene|protein|entry|preferred|hgnc)_?(names?|symbol)|symbol"
_ISOFORM = "(.*_)?(transcript|mrna|isoform|peptide|protein|orf)(_stable)?(_?id)?"
# The ids that a database's own export may have before the column that we read.
_DATABASE_COLUMN = rf"{_DISPLAY_NAME}|tax_id|.*_(db|name|symbol)|.*stable_id.*|ensembl_.*"
_USER_ID = "from|yourlist.*|(orf|locus|locus_tag|transcript|contig|gene|protein)(_id)?"
_PREDICTOR = "(predictor|method|tool|model|algorithm|source)(_name)?"
_GENOME = "(genome|assembly|strain|isolate|sample|mag|bin|species|organism|tax|taxon)(_?id|_name)?"
_REGION = "(chr|chrom|chromosome|scaffold|replicon)(_?id|_name)?"
_TRUTH = _with_word("true|truth|known|actual|expected|observed")
_ASPECT_CELL = re.compile(
    "[CFP]|(?:MF|BP|CC)O?|(?:molecular.)?function|(?:biological.)?process|(?:cellular.)?component",
    re.IGNORECASE,
)
_NOT_ANNOTATIONS = _with_word("with|withfrom|from|extensions?|parents?|ancestors?|(go)?slim|not")
_PROSE = _with_word("desc(ription)?|name|product|notes?|comments?|definition")
_PLURALS = ("genes", "proteins", "sequences", "ids", "symbols")
_QUALIFIER = _with_word("qualifiers?") + "|relation|negation|negated|not|is_not"
_RELATION = (
    "enables|contributes.to|involved.in|acts.upstream.of.*|part.of|located.in|is.active.in|"
    "colocalizes.with"
)
_QUALIFIER_CELL = re.compile(rf"not|(not[|_ ]+)?({_RELATION})", re.IGNORECASE)
NEGATION = re.compile(rf"NOT(\|\w+)?|(?i:not|not[|_ ]+({_RELATION})|({_RELATION})\|not)")
NEGATED_ID = re.compile(rf"(?<![\w-])(NOT|not)([|_ ]+({_RELATION}))?[|: ]+{PREFIXED_ID.pattern}")
_LABEL = (
    "(.*_)?(label|truth)|(is_)?(annotat(ed|ion)|true|positive|predict(ed|ion)|present)|"
    "has(_(term|go|function|annotation))?"
)
_VERDICT = _with_word("confirmed|valid(ated)?|verified|correct|accepted|keep|pass(ed)?|significant")
_YES = re.compile(r"yes|y|true|t|positive|present|accepted|pass(ed)?|1(\.0)?", re.IGNORECASE)
NO = re.compile(r"no|n|false|f|negative|absent|rejected|fail(ed)?|0(\.0)?", re.IGNORECASE)
_SCORE_FIRST = re.compile(rf"""\W*[01]\.\d+[|:=, '"]+{PREFIXED_ID.pattern}""")
_NAMED_NEGATION = re.compile(r"(.*[|\s_,])?not([|\s_,].*)?|true|yes|1", re.IGNORECASE)
# A number as people mistype it. Such a column is refused, not passed over as text.
_NEARLY_A_NUMBER = re.compile(r"[<>≤≥~−'=]? ?[\d.,' ]*\d\**")


@dataclass(frozen=True)
class Columns:
    """What a table's columns hold, by their numbers from 0."""

    finder: TermFinder
    protein: int
    terms: tuple[int, ...]
    score: int | None = None
    evidence: int | None = None
    negations: tuple[tuple[int, re.Pattern[str]], ...] = ()  # a column, and its cells that are NOT
    has_lists: bool = False  # a row may hold several terms
    has_scored_ids: bool = False  # as in `GO:0005515|0.9`
    has_bare_ids: bool = True  # a cell is an id and no more, so that any other id is unknown
    protein_separator: str = ""  # if each term's row lists its proteins in one cell
    groups: tuple[int, ...] = ()  # of predictors or genomes; a protein may have one value in each
    flags: tuple[int, ...] = ()  # of yes and no with an unknown meaning; a no is refused

    @property
    def qualifiers(self) -> tuple[int, ...]:
        """The columns that can leave a row out, or get it refused."""
        return *dict(self.negations), *self.groups, *self.flags

    @property
    def has_scores(self) -> bool:
        return self.score is not None or self.has_scored_ids


def find_columns(body: Body, request: Request, reads_scores: bool = True) -> Columns:
    """What each column holds, by the user's choice, the tool, the header and a sample.

    What is ambiguous is refused.
    """
    if len(body.header) > MOST_COLUMNS and not request.columns:
        raise InputError(
            f"{body.where}: it has more than {MOST_COLUMNS:,} columns, and no terms in its header. "
            "If proteins and terms are swapped, transpose it; otherwise give --columns"
        )
    sample = _ColumnSample(body, request)
    chosen = sample.chosen()
    finder, terms = sample.find_terms(chosen[1:2])
    if chosen and chosen[0] in terms:
        raise sample.swapped_error(chosen[0])
    has_lists = len(terms) > 1 or sample.has_lists(terms, finder)
    protein = chosen[0] if chosen else sample.find_protein(terms, has_lists)
    rest = [at for at in range(len(body.header)) if at != protein and at not in terms]
    is_bare = all(finder.ids(cell) in ((), (cell,)) for cell in sample.filled[terms[0]])
    found = Columns(finder, protein, tuple(terms), has_lists=has_lists, has_bare_ids=is_bare)
    if terms[0] < protein and not body.tool:
        found = replace(found, protein_separator=sample.find_protein_separator(found))
    if chosen[2:]:
        found = replace(found, score=chosen[2])
    elif reads_scores and sample.has_scored_ids(terms, finder):
        found = replace(found, has_scored_ids=True, has_lists=True)
    elif reads_scores and not (chosen[1:] or found.protein_separator):
        found = replace(found, score=sample.find_score(rest, protein, terms, has_lists))
    if reads_scores and not (found.has_scores or request.annotations):
        sample.refuse_scores_first(terms[0])
    rest = [at for at in rest if at != found.score]
    if request.annotations or not found.has_scores:
        found = replace(found, evidence=sample.find_evidence(rest, terms))
    if not (chosen[1:] or body.tool):
        if not chosen:
            sample.refuse_transposed(found)
        found = sample.with_all_term_columns(found, rest)
        if reads_scores and not found.has_scores:
            sample.refuse_unused_scores(rest)
            found = replace(found, flags=sample.find_flags(rest, found))
    if not request.merge:
        found = replace(found, groups=sample.find_groups(rest, found))
    return replace(found, negations=sample.find_negations(rest, found))


class _ColumnSample:
    """A table's first rows by column, with the tests that tell the columns apart."""

    def __init__(self, body: Body, request: Request) -> None:
        self.body, self.request, self.tool = body, request, body.tool
        self.header, self.columns = body.header, body.columns()
        self.names = names(cell[:100] for cell in body.header)
        self.filled = [[cell for cell in column if cell not in BLANKS] for column in self.columns]

    def named(self, pattern: str, among: Sequence[int] | None = None) -> list[int]:
        """The columns whose names match."""
        among = range(len(self.names)) if among is None else among
        return [at for at in among if self.is_named(at, pattern)]

    def is_named(self, at: int, pattern: str) -> bool:
        return bool(pattern and re.fullmatch(pattern, self.names[at]))

    def first_named(self, patterns: Sequence[str]) -> int | None:
        return next((at for pattern in patterns for at in self.named(pattern)), None)

    def title(self, at: int) -> str:
        return self.header[at][:40] or f"{at + 1} ({quote(self.columns[at][0])})"

    def ambiguous(self, role: str, among: Sequence[int]) -> InputError:
        shown = examples(map(self.title, among or range(len(self.header))), 8)
        return InputError(
            f"{self.body.where}: cannot tell which column holds the {role}, among {shown}. Give "
            "--columns PROTEIN,TERM,SCORE by name or by number from 1, or PROTEIN,TERM if each "
            "listed term scores 1"
        )

    def chosen(self) -> list[int]:
        """The columns that the user gave."""
        given, where = self.request.columns, self.body.where
        if len(given) > 3:
            raise InputError("--columns takes PROTEIN, PROTEIN,TERM or PROTEIN,TERM,SCORE")
        found = []
        for column, name in zip(given, names(given), strict=True):
            if column.isdecimal() and 1 <= int(column[:9]) <= len(self.header):
                found.append(int(column) - 1)
            elif name and self.names.count(name) == 1:
                found.append(self.names.index(name))
            else:
                has = examples(filter(None, self.header), 30)
                has = has or f"{len(self.header)} columns without names"
                raise InputError(f"{where}: no single column '{column}'. It has {has}")
        if len(set(found)) < len(found):
            raise InputError(f"{where}: a column is chosen twice in {','.join(given)}")
        return found

    # Terms

    def find_terms(self, chosen: list[int]) -> tuple[TermFinder, list[int]]:
        finder, tool = self.body.finder, self.tool
        usual = self.named(tool.terms) if tool else []
        if tool and not (tool.prefix in finder.prefixes or tool.header or tool.score):
            # Such as UniProt's export, read against the EC numbers
            usual = [at for at in usual if any(map(finder.ids, self.filled[at]))]
        terms = chosen or usual or self._with_terms()
        cells = self.filled[terms[0]]
        # PANNZER leaves out `GO:`, and spreadsheets the zeros too.
        is_bare = self.names[terms[0]] in ("go", "goid", "go_id") and all(map(str.isdecimal, cells))
        if (is_bare and not any(map(finder.ids, cells))) or (tool and tool.format == "pannzer"):
            finder = TermFinder(self.request, ["GO"], pads=True)
        return finder, terms

    def _with_terms(self) -> list[int]:
        finder = self.body.finder
        counts = [sum(map(bool, map(finder.ids, cells))) for cells in self.filled]
        some = [at for at, count in enumerate(counts) if count]
        most = [at for at in some if 2 * counts[at] >= len(self.filled[at])]
        named = self.named(f"{TERM}|{OF_TERMS}", some)
        found = sorted({*most, *named}) or some
        for pattern in (_NOT_ANNOTATIONS, f"(?!{OF_TERMS}$){_PROSE}"):
            found = [at for at in found if not self.is_named(at, pattern)] or found
        if not finder.prefixes and len(found) > 1:  # numbers can pass for ids such as FunCat's
            found = named or [at for at in found if at > 0] or found
        if found:
            return found
        for guess in (self.named(TERM), self.named(OF_TERMS), [1] * (2 <= len(self.header) <= 3)):
            if len(guess) == 1 and not self._holds_values(guess[0]):
                return guess
        raise self.ambiguous("term", [])

    def _holds_values(self, index: int) -> bool:
        """Whether a column holds scores, strands or yes and no, which are no terms of any form."""
        is_named = self.is_named(index, f"{_SCORE_SYNONYM}|strand")
        return is_named or self._holds_fractions(index) or self._is_boolean(index)

    def has_lists(self, terms: list[int], finder: TermFinder) -> bool:
        width = len(self.header)
        beyond = (cell for _, cells in self.body.sample for cell in cells[width:])
        is_list = any(len(set(finder.ids(cell))) > 1 for cell in self.filled[terms[0]])
        return is_list or (not self.tool and any(map(finder.ids, beyond)))

    def has_scored_ids(self, terms: list[int], finder: TermFinder) -> bool:
        cells = [cell for at in terms[:20] for cell in self.filled[at][:50]]
        scored = [(cell, pairs[0]) for cell in cells if (pairs := finder.scored_ids(cell))]
        if 2 * len(scored) <= len(cells):
            return False
        cell, (term, _) = scored[0]
        if EC_NUMBER.fullmatch(term) and f"{term}/" in cell:
            raise InputError(
                f"{self.body.where}: the number in {quote(cell)} is no score if it is CLEAN's "
                "distance, as the lower it is, the better. For each listed term to score 1, give "
                "--format term-lists"
            )
        return "|" in cell or any(not score.isdecimal() for _, (_, score) in scored)

    def refuse_scores_first(self, at: int) -> None:
        found = [cell for cell in self.filled[at] if _SCORE_FIRST.match(cell)]
        if 2 * len(found) > len(self.filled[at]):
            raise InputError(
                f"{self.body.where}: {quote(found[0])} has a number before its term. Write scores "
                "as term|score or, for each listed term to score 1, give --format term-lists"
            )

    def with_all_term_columns(self, found: Columns, rest: list[int]) -> Columns:
        """A row with a score or evidence is about one column; in any other, all columns count."""
        if 0 < len(self.named(_TRUTH, found.terms)) < len(found.terms):
            raise self.ambiguous("term", found.terms)  # predictions beside their truth
        if found.score is None and found.evidence is None:
            unused = self.named(f"{_NOT_ANNOTATIONS}|(?!{OF_TERMS}$){_PROSE}")
            empty = [at for at in rest if not self.filled[at] and at not in unused]
            named = self.named(OF_TERMS, rest) if found.has_lists else []
            more = {*empty, *named} - {*unused} if found.finder.prefixes else set()
            return replace(found, terms=(*found.terms, *sorted(more)))
        if len(found.terms) == 1 or (found.score is None and any(self.header)):
            return found
        named = self.named(TERM, found.terms)
        fullest = max(len(self.filled[at]) for at in found.terms)
        full = [at for at in found.terms if len(self.filled[at]) == fullest]
        best = named if len(named) == 1 else full if found.score is not None else full[:1]
        if len(best) > 1:
            raise self.ambiguous("term", best)
        return replace(found, terms=(best[0],), has_lists=self.has_lists(best, found.finder))

    def refuse_transposed(self, found: Columns) -> None:
        """Terms may come first, as in TERM2GENE, but scores then need a named column of ids."""
        is_named = self.is_named(found.protein, _ANY_ID)
        if found.terms[0] == 0 and found.score is not None and not is_named:
            raise self.swapped_error(0)

    def swapped_error(self, term: int) -> InputError:
        return InputError(
            f"{self.body.where}: column {term + 1} holds terms such as "
            f"{quote(self.columns[term][0])}, so the proteins' ids are missing, or proteins and "
            "terms are swapped. Add the ids, give --columns such as 2,1,3, or transpose a matrix"
        )

    # The protein

    def find_protein(self, terms: list[int], has_lists: bool) -> int:
        """The column of protein ids. The table is refused if another is as likely."""
        others = [at for at in range(len(self.header)) if at not in terms]
        ids = [at for at in others if self._holds_ids(at)]
        if self.tool and (at := self.first_named(self.tool.protein)) is not None:
            is_export = not (self.tool.predicts or self.tool.header)
            return self._find_export_protein(at, ids) if is_export else at
        if self.named(f"(?!id$|accession$){GENE}", terms[:1]) and not self.named(OF_TERMS, terms):
            raise self.swapped_error(terms[0])
        if queries := self.named(QUERY, ids):
            return queries[0]
        other_id_pattern = f"{_HIT}|{_GENOME}|{_REGION}"
        ids = [index for index in ids if not self.is_named(index, other_id_pattern)] or ids
        before = [at for at in ids if at < terms[0]]
        named = self.named(_ANY_ID, ids)
        if before and (named or has_lists):
            # The first ids are the row's own if no others tell more rows apart, as a hit's do not.
            n_distinct = {at: len(set(self.columns[at])) for at in (before[0], *(named or before))}
            if n_distinct[before[0]] == max(n_distinct.values()):
                named = sorted({before[0], *named})
        # A constant is a database's name or a taxon, unless the sample ends within one protein.
        varying = [
            at
            for at in before
            if len(set(cells := self.columns[at])) > 1 or re.search(r"[^\W\d].*\d", cells[0])
        ]
        is_first_possible = not (self._holds_fractions(0) or self._holds_vocabulary(0))
        guesses = [
            named if has_lists else self.named(PROTEIN, ids) or self.named(GENE, ids) or named,
            self.named(_ANY_ID, others) if not before else [],
            [index for index in varying if self.header[index]],
            varying or before[-1:],
            [0] * (terms[0] == 1 and (len(self.header) <= 3 or is_first_possible)),
            ids[:1] if terms[0] == 0 and not self._is_numeric_matrix(others) else [],
        ]
        best = next(filter(None, guesses), None)
        if best is None:
            raise self.swapped_error(0) if terms[0] == 0 else self.ambiguous("protein", others)
        candidates = {*best, *named, *([] if self.named(_ANY_ID, best) else varying)} - {best[0]}
        return self._require_unambiguous(
            best[0], [index for index in candidates if self._is_alternative(index, best[0])]
        )

    def _find_export_protein(self, default: int, ids: list[int]) -> int:
        """A database's export may be joined to the user's ids: its own ids are then the hits."""
        if queries := self.named(QUERY, ids):
            return queries[0]
        foreign = [
            index for index in ids if index < default and not self.is_named(index, _DATABASE_COLUMN)
        ]
        if self.tool and self.tool.format == "uniprot":
            entry_count = len(set(self.columns[default]))  # UniProt has one row for each
            foreign += self.named(_USER_ID, ids) + [
                at
                for at in ids
                if self._count_pairs(default, at) > entry_count
                and not self._holds_attributes(at, default)
            ]
        differing = [index for index in foreign if self.columns[index] != self.columns[default]]
        return self._require_unambiguous(default, differing)

    def _is_alternative(self, index: int, chosen: int) -> bool:
        """Whether the column `index` may hold the proteins, and `chosen` their hits or genes."""
        cells, chosen_cells = set(self.filled[index]), set(self.columns[chosen])
        pair_count = self._count_pairs(chosen, index)
        is_finer = pair_count > len(chosen_cells) <= len(cells)
        if not self.is_named(chosen, _ANY_ID):
            is_id = self.is_named(index, _ANY_ID) or not self._holds_attributes(index, chosen)
            return is_finer and is_id
        if self.is_named(index, _DISPLAY_NAME):
            return False
        if index < chosen:  # unless it is the gene or the transcript of each protein
            is_parent = self.is_named(chosen, PROTEIN) and self.is_named(index, OTHER_ID)
            return not (is_parent and pair_count == len(chosen_cells))
        is_isoform = self.is_named(index, _ISOFORM) and not self.is_named(chosen, _ISOFORM)
        return is_isoform or (is_finer and not self.is_named(index, _ACCESSION))

    def _holds_attributes(self, index: int, protein: int) -> bool:
        """Whether a column holds words, domains or numbers that describe the column `protein`."""
        cells, finder = self.filled[index], self.body.finder
        if all(to_number(cell) is not None for cell in cells):
            return not all(map(str.isdecimal, self.filled[protein]))
        return all(re.fullmatch("[a-z_ ]+", cell) or finder.is_foreign(cell) for cell in cells)

    def _count_pairs(self, first: int, second: int) -> int:
        """The number of distinct pairs of cells in two columns."""
        return len(set(zip(self.columns[first], self.columns[second], strict=True)))

    def _require_unambiguous(self, protein: int, alternatives: list[int]) -> int:
        if alternatives:
            titles = examples(map(self.title, sorted({protein, *alternatives})), 8)
            raise InputError(
                f"{self.body.where}: cannot tell which column holds the protein, among {titles}. "
                "Give --columns with its name, or its number from 1"
            )
        return protein

    def find_protein_separator(self, found: Columns) -> str:
        """What separates proteins in a table of gene sets; "" if each cell holds one."""
        cells = self.filled[found.protein]
        terms = [cell for cell in self.filled[found.terms[0]] if found.finder.ids(cell)]
        is_plural = self.names[found.protein].endswith(_PLURALS)
        is_from_fasta = any(re.match(r"[a-z]{2,3}\|", cell) for cell in cells)
        if is_from_fasta or not (is_plural or len(set(terms)) == len(terms)):
            return ""
        for separator in ",;|/" + " " * is_plural:
            counts = [cell.count(separator) for cell in cells]
            is_common = any(counts) and (is_plural or 3 * sum(map(bool, counts)) >= len(counts))
            if terms and is_common and (len(set(counts)) > 1 or separator in ",;"):
                return separator
        return ""

    def _holds_ids(self, at: int) -> bool:
        """Not prose, residues, fractions, row numbers, qualifiers, aspects, evidence or terms."""
        cells = [cell for cell in self.columns[at] if cell]
        if 2 * len(cells) <= len(self.columns[at]) or all(map(_QUALIFIER_CELL.fullmatch, cells)):
            return False
        if self._holds_vocabulary(at):
            return False
        text = "".join(cells)
        if self.is_named(at, _with_word("desc(ription)?|product|notes?")) and " " in text:
            return False
        if self.is_named(at, _with_word("seq|sequence")) and re.fullmatch("[A-Z*]+", text):
            return False
        if at == 0 and not self.header[0] and any(self.header) and all(map(str.isdecimal, cells)):
            return False
        numbers = list(map(str, range(len(cells) + 1)))
        if len(cells) > 1 and cells in (numbers[:-1], numbers[1:]):
            return False
        n_unlike = sum(
            bool(re.fullmatch(r"[^,;]*[^,;] .*|-?[01]\.\d+|\d(\.\d+)?e-\d+", cell, re.IGNORECASE))
            for cell in cells
        )
        return 2 * n_unlike <= len(cells) or (at == 0 and to_number(cells[0]) is None)

    def _holds_vocabulary(self, index: int) -> bool:
        """Whether a column holds aspects, evidence codes, strands, yes and no, or terms."""
        cells, finder = set(self.filled[index]), self.body.finder
        if not cells or self.is_named(index, f"{QUERY}|{GENE}"):
            return False
        return (
            self.is_named(index, _with_word("(go|term|hpo)_(name|type|term)"))
            or all(map(_ASPECT_CELL.fullmatch, cells))
            or cells <= {*CODES, "+"}
            or self._is_boolean(index)
            or (bool(finder.prefixes) and all(map(finder.ids, cells)))
        )

    def _is_numeric_matrix(self, columns: list[int]) -> bool:
        values = [to_number(cell) for at in columns for cell in self.filled[at]]
        return all(value is not None and (value <= 1 or value % 1) for value in values)

    # The score

    def find_score(
        self, rest: list[int], protein: int, terms: list[int], has_lists: bool
    ) -> int | None:
        """The column of scores, or None if each listed term scores 1."""
        if self.tool:
            score = self.first_named(self.tool.score)
            if self.tool.score and score is None:
                raise self.ambiguous("score", rest)
            return score
        rest = [at for at in rest if not self.is_named(at, _QUALIFIER)]
        numeric = [at for at in rest if self._holds_numbers(at)]
        named = self.named("score", rest) or self.named(SCORE, rest)
        named = [at for at in named if at in numeric or len(rest) == 1 or self.names[at] == "score"]
        counts = [at for at in self.named(_NO_SCORE) if not self._holds_fractions(at)]
        measures = [at for at in numeric if at not in counts]
        worse = self.named(_LOWER_IS_BETTER, measures)
        measures = [at for at in measures if at not in worse and not self._is_accession(at)]
        if has_lists:  # numbers beside a list mostly describe the gene or a BLAST hit
            named = named or self.named(_KIND_OF_SCORE, numeric)
            named = [at for at in named if len(rest) == 1 or self._is_within_0_and_1(at)]
            is_bare = len(rest) == 1 or not any(self.header)
            measures = measures if is_bare and all(map(self._holds_fractions, numeric)) else []
        if self.request.annotations:
            labels = named or (measures if not any(self.header) else [])
            return labels[0] if labels else None
        matches = named or self.named(_KIND_OF_SCORE, measures)
        matches = matches or self.named(_SCORE_SYNONYM, measures) or measures
        if len(matches) > 1:
            raise self.ambiguous("score", matches)
        if worse and not matches and not has_lists:
            raise InputError(
                f"{self.body.where}: {self.header[worse[0]]} is no score, as the lower it is, the "
                "better. For each listed term to score 1, give --columns PROTEIN,TERM"
            )
        if matches and not self._is_score(matches[0], protein, terms):
            raise self._unclear_score_error(matches[0])
        return matches[0] if matches else None

    def _is_score(self, index: int, protein: int, terms: list[int]) -> bool:
        """By its name or, without one, unless it precedes the terms and varies only by protein."""
        if not self.is_named(index, _GENERATED_NAME):
            return self.is_named(index, f"{SCORE}|{_SCORE_SYNONYM}|{_LABEL}")
        proteins, cells = self.columns[protein], self.columns[index]
        is_constant = self._count_pairs(protein, index) == len(set(proteins)) < len(proteins)
        return not (index < terms[0] and is_constant and len(set(cells)) > 1)

    def _unclear_score_error(self, index: int) -> InputError:
        return InputError(
            f"{self.body.where}: cannot tell whether the column {self.title(index)} holds scores. "
            "If it does and higher is better, give --columns PROTEIN,TERM,SCORE by name or by "
            "number from 1. For each listed term to score 1, give --format term-lists"
        )

    def _holds_numbers(self, at: int) -> bool:
        cells = self.filled[at]
        if not cells:
            is_unscored = set(self.columns[at]) <= {"NA", "NaN", "nan"}
            return is_unscored and len(self.header) == 3 and not any(self.header)
        is_index = at == 0 and all(map(str.isdecimal, cells))
        n_numbers = sum(
            to_number(cell) is not None
            or bool(_NEARLY_A_NUMBER.fullmatch(cell) and not EC_NUMBER.fullmatch(cell))
            for cell in cells
        )
        return 2 * n_numbers >= len(cells) and not is_index

    def _holds_fractions(self, at: int) -> bool:
        return holds_fractions(self.filled[at])

    def _is_accession(self, at: int) -> bool:
        """Whether an unnamed column's whole numbers are ids, as of taxa, or lengths or dates."""
        if self.header[at] or not all(map(str.isdecimal, self.columns[at])):
            return False
        values, n_proteins = set(map(float, self.columns[at])), len(set(self.columns[0]))
        if len(self.header) > 5:  # a database's dump
            return max(values) > 100
        is_by_protein = self._count_pairs(0, at) == n_proteins
        return is_by_protein and min(values) > (100 if 2 * len(values) <= n_proteins else 1000)

    def _is_within_0_and_1(self, at: int) -> bool:
        values = (to_number(cell) for cell in self.filled[at])
        return all(value is None or math.isnan(value) or 0 <= value <= 1 for value in values)

    def refuse_unused_scores(self, rest: list[int]) -> None:
        """In a table without scores, a column that is named as one must describe a BLAST hit."""
        if not (self.request.annotations or self.named(f"{_HIT}|{_LOWER_IS_BETTER}")):
            for index in self.named(f"(?!value|pred){SCORE}|{_KIND_OF_SCORE}", rest):
                if self.filled[index]:
                    raise self._unclear_score_error(index)

    def find_groups(self, rest: list[int], detected: Columns) -> tuple[int, ...]:
        """The columns that say which genome or, beside scores, which predictor a row is from."""
        if self.tool or detected.protein_separator:
            return ()
        # Beside a hit, a species is the hit's.
        genomes = [] if self.named(f"{_HIT}|{QUERY}") else self.named(_GENOME, rest)
        return (*genomes, *(self.named(_PREDICTOR, rest) if detected.has_scores else ()))

    # Evidence and NOT

    def find_evidence(self, rest: list[int], terms: list[int]) -> int | None:
        """Of several columns of codes, the one that follows the terms."""

        def holding(is_code: re.Pattern[str]) -> list[int]:
            counts = {at: sum(map(bool, map(is_code.match, self.filled[at]))) for at in rest}
            return [at for at, count in counts.items() if 2 * count > len(self.filled[at])]

        codes = re.compile(rf"({'|'.join(CODES)})($|[,;|])", re.IGNORECASE)
        found = holding(codes) or holding(ECO_ID) or self.named("evidence(_code)?", rest)
        if found and terms[0] < found[0] < terms[-1] < found[-1]:
            raise self.ambiguous("term", terms)  # each has its own evidence
        return min(found, key=lambda at: (at < terms[0], at), default=None)

    def _answers(self, rest: list[int], found: Columns) -> list[int]:
        """In a table without scores, the columns that hold yes and no, and nothing else."""
        return [] if found.has_scores or self.tool else list(filter(self._is_boolean, rest))

    def _is_boolean(self, index: int) -> bool:
        cells = set(self.filled[index])
        if not cells or self.is_named(index, _QUALIFIER):
            return False
        if not all(_YES.fullmatch(cell) or NO.fullmatch(cell) for cell in cells):
            return False
        if cells <= {"F", "N"}:  # may be an aspect
            return self.is_named(index, _LABEL)
        is_numeric = any(cell[0].isdecimal() for cell in cells)
        return not (is_numeric and self.is_named(index, f"{_NO_SCORE}|{_GENERATED_NAME}|index"))

    def _is_label(self, at: int) -> bool:
        return self.is_named(at, _LABEL) if self.header[at] else len(self.header) == 3

    def find_flags(self, rest: list[int], detected: Columns) -> tuple[int, ...]:
        """The columns of yes and no that may or may not say whether the protein has the term."""
        return tuple(
            index
            for index in self._answers(rest, detected)
            if not self._is_label(index)
            # Beside a list of terms, most describe the protein.
            and (not detected.has_lists or self.is_named(index, _VERDICT))
        )

    def find_negations(
        self, rest: list[int], found: Columns
    ) -> tuple[tuple[int, re.Pattern[str]], ...]:
        negations = dict.fromkeys(self.named(_QUALIFIER, rest), _NAMED_NEGATION)
        if self.tool:
            name, pattern = self.tool.negation
            negations |= dict.fromkeys(self.named(name), re.compile(pattern))
        elif not negations:
            for at in rest:
                cells = self.filled[at]
                if any(re.fullmatch(_RELATION, cell) for cell in cells):  # TAIR adds its own
                    negations[at] = _NAMED_NEGATION
                # A column that is empty so far may yet say NOT.
                elif all(map(_QUALIFIER_CELL.fullmatch, cells)) and (cells or not found.has_scores):
                    negations[at] = NEGATION
        negations |= dict.fromkeys(filter(self._is_label, self._answers(rest, found)), NO)
        return tuple(negations.items())
