"""Source to machine code, by way of a folder that remembers it for later runs.

A file's name is a digest of its source and of this compiler, so a changed cell is a new file and
nothing goes stale. Numba keeps the machine code beside it. Every write is a rename.
"""

import functools
import hashlib
import math
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import platformdirs
from llvmlite import binding
from numba import types

from . import intrinsics, language, simd

_HERE = Path(__file__).parent
_OPTIONS = {"error_model": "numpy", "boundscheck": False}
_lock = threading.RLock()


def folder() -> Path:
    chosen = os.environ.get("TINYGRAD_RNN_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("tinygrad_rnn", appauthor=False))


def compile_loop(source: str, bits: int, title: str) -> tuple[Any, Any]:
    """The functions `forward` and `backward` of this source, compiled or loaded."""
    with _lock:
        module = _module("loop", source, bits)
        if not hasattr(module, "compiled"):
            if not _marker(module).exists() and sys.stderr:
                notice = f"tr.fuse: compiling the time loop of {title}. Later runs reuse it."
                print(notice.encode("ascii", "replace").decode(), file=sys.stderr, flush=True)
            _link_products(bits)
            vars(module).update(namespace(bits))
            jit = functools.partial(numba.njit, "void(int64, int64)", nogil=True)
            vars(module)["compiled"] = tuple(
                _cached(jit, f) for f in (module.forward, module.backward)
            )
            if module.__file__:
                _write(_marker(module), "")
        forward, backward = module.compiled
        return forward, backward


@functools.cache
def namespace(bits: int) -> dict[str, Any]:
    """All that generated code can name."""
    return language.FUNCTIONS | intrinsics.for_dtype(bits) | {"inf": math.inf, "nan": math.nan}


@functools.cache
def _link_products(bits: int) -> list[Any]:
    """Compile products.py and publish its functions. The cache of results keeps them alive."""
    module = _module("products", (_HERE / "products.py").read_text(encoding="utf-8"), bits)
    vars(module)["LANES"] = simd.register_of(bits).count
    address, size = types.CPointer(types.Float(f"float{bits}")), types.int64
    signatures = {
        "pack": types.void(address, address, *[size] * 4),
        "multiply": types.void(address, size, address, size, size, address, *[size] * 4),
    }
    compiled = []
    for name, signature in signatures.items():
        compiled.append(_cached(functools.partial(numba.cfunc, signature), getattr(module, name)))
        binding.add_symbol(f"tinygrad_rnn_{name}{bits}", compiled[-1].address)
    return compiled


def _cached(jit: Callable[..., Any], function: Any) -> Any:
    if function.__globals__["__file__"]:
        try:
            return jit(cache=True, **_OPTIONS)(function)
        except numba.errors.NumbaError:
            raise
        except Exception:  # a damaged or unwritable cache: drop the entry and do without
            path = Path(function.__globals__["__file__"])
            for stale in path.parent.glob(f"__pycache__/{path.stem}.{function.__name__}*"):
                stale.unlink(missing_ok=True)
    return jit(**_OPTIONS)(function)


@functools.cache
def _compiler_digest() -> bytes:
    files = sorted(_HERE.parent.rglob("*.py"))
    machine = numba.__version__, sys.version, binding.get_host_cpu_features().flatten()
    return repr(machine).encode() + b"".join(file.read_bytes() for file in files)


def _module(kind: str, source: str, bits: int) -> ModuleType:
    digest = hashlib.sha256(_compiler_digest() + source.encode()).hexdigest()[:24]
    name = f"tinygrad_rnn_{kind}{bits}_{digest}"
    if name not in sys.modules:
        module, path = ModuleType(name), folder() / f"{name}.py"
        module.__file__ = str(path) if _write(path, source) else None
        exec(compile(source, str(path), "exec"), vars(module))  # never what the file holds
        sys.modules[name] = module
    return sys.modules[name]


def _marker(module: ModuleType) -> Path:
    return folder() / f"{module.__name__}.done"


def _write(path: Path, text: str) -> bool:
    """Create a file unless it exists. False if the folder cannot be written to."""
    try:
        if not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(text.encode())
            os.utime(file.name, (1e9, 1e9))  # Numba compares dates, and two processes may race
            os.replace(file.name, path)
    except OSError:
        return False
    return True
