"""Protein language models from the Hugging Face Hub or a folder, and stores of their embeddings."""

from __future__ import annotations

import hashlib
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hemdag_dist.blocks import Plan
from hemdag_dist.errors import InputError, examples, needs_extra
from hemdag_dist.features.table import positions
from hemdag_dist.io.fasta import Fasta
from hemdag_dist.io.store import Store

if TYPE_CHECKING:
    from hemdag_dist.features.language_model import LanguageModel

DEFAULT_EMBEDDING, NO_EMBEDDING = "facebook/esm2_t6_8M_UR50D", "none"
_UNUSED_PARTS = ("pooler.", "contact_head.")
_DIGEST_BLOCK_ROWS = 2**14
_loading = threading.Lock()
_loaded: dict[tuple[str, str | None], tuple[EmbeddingModel, LanguageModel]] = {}


@dataclass(frozen=True)
class EmbeddingModel:
    """Which language model made some embeddings. Models and stores record these fields."""

    name: str  # on the hub, or the absolute path of a folder
    revision: str | None  # the hub's commit
    sha256: str  # of the weights, by which a copy in another place is known
    n_features: int

    def embed(self, sequences: list[str]) -> NDArray[np.float32]:
        """The embeddings, sequences × features. The model is loaded once in each process."""
        return self.load().embed(sequences)

    def load(self) -> LanguageModel:
        found, model = _load(self.name, self.revision)
        self.require_same(found, f"{self.name} has changed")
        return model

    def require_same(self, other: EmbeddingModel, cause: str) -> None:
        if other.sha256 != self.sha256:
            at = f" at revision {self.revision}" if self.revision else ""
            raise InputError(
                f"{cause}: its weights are not those of {self.name}{at} (sha256 "
                f"{self.sha256[:12]}), and embeddings of two models cannot be mixed"
            )


def find_embedding_model(name: str, revision: str | None = None) -> EmbeddingModel:
    """Load the model that a user named, downloading it if need be."""
    folder = Path(name).expanduser()
    if name.lower() == NO_EMBEDDING:
        raise InputError(f"--embedding {name} is for `hemdag train`. Here it must name a model")
    is_path = name.startswith(("/", ".", "~")) or folder.exists()
    if is_path and not (folder / "config.json").is_file():
        raise InputError(
            f"{name} is not a folder with a config.json. Give --embedding the language model's "
            "folder, or its name on the Hugging Face Hub"
        )
    return _load(str(folder.resolve()) if is_path else name, revision)[0]


def _load(name: str, revision: str | None) -> tuple[EmbeddingModel, LanguageModel]:
    with _loading:
        if (name, revision) not in _loaded:
            found = _read(name, revision)
            _loaded.clear()  # a process keeps one model
            _loaded[name, revision] = _loaded[name, found[0].revision] = found
        return _loaded[name, revision]


def _read(name: str, revision: str | None) -> tuple[EmbeddingModel, LanguageModel]:
    needs_extra("torch", "embedding")
    transformers = needs_extra("transformers", "embedding")
    from hemdag_dist.features.language_model import LanguageModel

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        folder = Path(transformers.utils.cached_file(name, "config.json", revision=revision)).parent
        # The hub's cache names a folder for its commit.
        revision = None if Path(name).is_dir() else folder.name
        if (kind := transformers.AutoConfig.from_pretrained(folder).model_type) != "esm":
            raise ValueError(f"it is of the type {kind}")
        tokenizer = transformers.EsmTokenizer.from_pretrained(name, revision=revision)
        model, report = transformers.EsmModel.from_pretrained(
            name,
            revision=revision,
            dtype="float32",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        # transformers would fill these with random numbers.
        unset = [*report["missing_keys"], *(one[0] for one in report["mismatched_keys"])]
        if lacking := [key for key in unset if not key.startswith(_UNUSED_PARTS)]:
            raise ValueError(f"it lacks the weights {examples(sorted(lacking))}")
        language_model = LanguageModel(model, tokenizer)
    except Exception as error:  # the hub, JSON, safetensors and torch each have their own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"the language model {name} cannot be loaded: {cause}. Give --embedding an ESM model's "
            f"name on the Hugging Face Hub, such as {DEFAULT_EMBEDDING}, or its folder"
        ) from None
    return EmbeddingModel(name, revision, _digest(folder), model.config.hidden_size), language_model


def _digest(folder: Path) -> str:
    """The SHA-256 of the weights that transformers prefers, as `sha256sum` gives it for one."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")) or sorted(folder.glob("*.bin")):
        with path.open("rb") as file:
            for piece in iter(lambda: file.read(2**24), b""):
                digest.update(piece)
    return digest.hexdigest()


def open_embeddings(path: str) -> tuple[EmbeddingModel, Store]:
    """A store that `hemdag embed` wrote, and the model that made it."""
    store = Store.open(path, "features")
    try:
        return EmbeddingModel(**store.provenance["embedding"]), store
    except KeyError, TypeError:
        raise InputError(f"{path} does not hold embeddings that `hemdag embed` made") from None


def compute_sequence_digests(fasta: Fasta) -> NDArray[np.uint64]:
    """The first eight bytes of each sequence's SHA-256, as a big-endian integer."""
    digests = np.empty(len(fasta.proteins), np.uint64)
    for rows in Plan(len(digests), _DIGEST_BLOCK_ROWS):
        hashes = (hashlib.sha256(sequence.encode()) for sequence in fasta.residues.read(rows))
        digests[rows.start : rows.stop] = [int.from_bytes(hash_.digest()[:8]) for hash_ in hashes]
    return digests


def check_origin(store: Store, fasta: Fasta) -> None:
    """Refuse `store` unless each id that it shares with `fasta` has the same sequence in both.

    Equal ids prove nothing, since gene callers number all genomes alike.
    """
    if store.provenance["inputs"] == [fasta.digest]:
        return
    stored_digests = store.read_sequence_digests()
    if stored_digests is None:
        raise InputError(
            f"{store.url} may have been made from other sequences: it is not of exactly the "
            f"records in {fasta.name}, and has no sequence digests, as release 0.1 wrote none. "
            f"Run `hemdag embed` on {fasta.name}"
        )
    store_rows = positions(fasta.proteins, list(store.proteins))
    shared_rows = np.flatnonzero(store_rows >= 0)
    digests = compute_sequence_digests(fasta)[shared_rows]
    if len(mismatches := shared_rows[digests != stored_digests[store_rows[shared_rows]]]):
        raise InputError(
            f"{store.url} was made from other sequences than those in {fasta.name} for "
            f"{len(mismatches):,} of their {len(shared_rows):,} shared ids: "
            f"{examples(fasta.proteins[row] for row in mismatches)}. "
            f"Run `hemdag embed` on {fasta.name}"
        )


def read_embeddings(store: Store, rows: NDArray[np.intp]) -> NDArray[np.float32]:
    """The embeddings of these rows, in any order. Only the chunks that hold them are read."""
    found = np.empty((len(rows), len(store.columns)), np.float32)
    chunks, within = np.divmod(rows, store.chunk_rows)
    plan, order = Plan(len(store.proteins), store.chunk_rows), np.argsort(chunks)
    for wanted in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1) if len(rows) else ():
        found[wanted] = store.read(plan[chunks[wanted[0]]])[within[wanted]]
    return found
