"""Running a compiled loop on the threads that NumPy's OpenBLAS already has.

After each matrix product those threads spin for many milliseconds, waiting for the next. Threads
of our own would have to fight them for the cores, and in real training would gain nothing.
"""

import ctypes
import functools
import os
from collections.abc import Sequence
from typing import Any

from llvmlite import binding, ir
from numba import types

from ..codegen.simd import INT64

_was_set = "KMP_DUPLICATE_LIB_OK" in os.environ
import threadpoolctl  # noqa: E402

if not _was_set:  # that import set it, for the sake of OpenMP, which we do not use
    os.environ.pop("KMP_DUPLICATE_LIB_OK", None)


class BlasPool:
    def __init__(self, library: Any) -> None:
        self.size: int = library.num_threads
        # gotoblas_pthread(count, function, first argument, bytes to the next) waits for them all.
        self._spread = library.dynlib["gotoblas_pthread"]
        self._spread.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int
        self._engine = _compile_start()
        self._start = self._engine.get_function_address("start")

    def run(self, function: Any, calls: Sequence[Any], flag: bool) -> None:
        jobs = [field for call in calls for field in (_address(function), id(call), flag)]
        self._spread(len(calls), self._start, (ctypes.c_int64 * len(jobs))(*jobs), 3 * 8)


@functools.cache
def find() -> BlasPool | None:
    """None where NumPy stands on another BLAS, or on one thread."""
    found = threadpoolctl.ThreadpoolController().select(internal_api="openblas").lib_controllers
    for library in sorted(found, key=lambda library: "numpy" not in library.filepath):
        has_pool = library.threading_layer == "pthreads" and library.num_threads > 1
        if has_pool and hasattr(library.dynlib, "gotoblas_pthread"):
            return BlasPool(library)
    return None


@functools.cache
def _address(function: Any) -> int:
    (compiled,) = function.overloads.values()
    return int(types.CompileResultWAP(compiled).address)


def _compile_start() -> Any:
    """Machine code for `start(job)`, which calls job[0](job[1], job[2]) and needs no Python."""
    module = ir.Module()
    start = ir.Function(module, ir.FunctionType(ir.VoidType(), [INT64.as_pointer()]), "start")
    builder = ir.IRBuilder(start.append_basic_block())
    address, call, flag = (builder.load(builder.gep(start.args[0], [INT64(i)])) for i in range(3))
    loop = ir.FunctionType(ir.VoidType(), [INT64, INT64])
    builder.call(builder.inttoptr(address, loop.as_pointer()), [call, flag])
    builder.ret_void()
    machine = binding.Target.from_default_triple().create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine
