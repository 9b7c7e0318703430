"""The one place where numba's options are set.

Kernels are serial and release the GIL: Dask supplies the threads, and `parallel=True` under them
aborts the process where neither OpenMP nor TBB is installed. There is no `fastmath`, because
results must not depend on how the compiler orders a sum.
"""

import hashlib
import inspect
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import numba
import numpy as np
from llvmlite.binding import ModuleRef
from numba.core import caching, codegen, compiler, event, serialize
from numba.core.base import BaseContext
from numba.core.runtime import rtsys
from numpy.typing import DTypeLike

from hemdag_dist.cache import SHARED_CACHE, user_cache

log = logging.getLogger(__name__)


class _KernelLibrary(codegen.JITCodeLibrary):
    """LLVM code that is optimised once, as a whole; numba would go over it three times."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _StepLibrary(_KernelLibrary):
    """LLVM code that is only linked into kernels, so it is neither optimised nor assembled."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Compiler(compiler.Compiler):
    """numba's compiler, with one of the two libraries above."""

    def compile_extra(self, function: Callable[..., object]) -> compiler.CompileResult:
        state = self.state
        library = _StepLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        return super().compile_extra(function)


_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Compiler}
_STEP = _OPTIONS | {"_nrt": False, "no_cpython_wrapper": True}


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` at its first call, and keep the machine code for later runs."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def step[Function: Callable[..., object]](function: Function) -> Function:
    """A part of a kernel that cannot allocate, and so pays for no reference counts.

    It must not return an array, whose count its caller would lower.
    """
    return cast(Function, numba.njit(**_STEP)(function))


def small_step[Function: Callable[..., object]](function: Function) -> Function:
    """A `step` that is compiled into each caller."""
    return cast(Function, numba.njit(**_STEP, forceinline=True)(function))


def read_only(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """numba compiles anew for each layout and for read-only arrays; this way it compiles once."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


class FirstRunNotice(event.Listener):
    """Tells the user, once, that the seconds ahead go to compiling."""

    is_given = False

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("hemdag_dist") and not self.is_given:
            self.is_given = True
            log.info("Compiling for this machine, which later runs need not do")

    def on_end(self, _: event.Event) -> None:
        pass


class _KernelCache(caching.NullCache):
    """Machine code on disk: a checksummed file for each kernel, signature and processor.

    numba's own cache is tied to a source file's path and time, trusts damaged files, and numbers
    them through an index that two processes can spoil.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    def load_overload(self, signature: object, context: BaseContext) -> object:
        # numba would import all its compiler's tables here, which machine code does not need.
        rtsys.initialize(context)
        for root in (user_cache(), SHARED_CACHE):
            with suppress(OSError):
                content = (root / self._name(signature, context.codegen())).read_bytes()
                if hashlib.sha256(content[32:]).digest() == content[:32]:
                    return compiler.CompileResult._rebuild(context, *pickle.loads(content[32:]))
        return None

    def save_overload(self, signature: object, result: compiler.CompileResult) -> None:
        if result.library.has_dynamic_globals:
            return
        path = user_cache() / self._name(signature, result.codegen)
        content = serialize.dumps(result._reduce())
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # a full or read-only cache costs only time
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            os.replace(draft, path)

    def _name(self, signature: object, target: codegen.Codegen) -> str:
        key = hashlib.sha256(f"{signature} {target.magic_tuple()}".encode()).hexdigest()
        folder = _folder_for(Path(inspect.getfile(self.function)))
        return f"{folder}/{self.function.__name__}-{key[:24]}.nbc"


@cache
def _folder_for(source: Path) -> str:
    """The folder for one module's kernels, named by all that their machine code depends on."""
    here = Path(__file__)
    build = f"{sys.version} {numba.__version__} boundscheck={numba.config.BOUNDSCHECK}"
    digest = hashlib.sha256(build.encode())
    calls_correction = b"kernels.correction" in source.read_bytes()
    callees = sorted(here.parent.glob("correction/*.py")) if calls_correction else []
    for path in (here, source, *callees):
        digest.update(path.read_bytes())
    return f"kernels/{source.stem}-{digest.hexdigest()[:16]}"
