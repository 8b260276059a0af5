"""The disk cache, and what is imported when, seen from fresh processes."""

import os
import subprocess
import sys

SCRIPT = """
import os, sys, numpy as np, tinygrad_rnn as tr
environment = dict(os.environ)
assert "numba" not in sys.modules
W = tr.Tensor(np.eye(2), requires_grad=True)
cell = lambda x, h: (h, h @ W * {leak} + x)
tr.unroll(tr.fuse(cell), np.ones((3, 2)), np.zeros(2))[1].sum().backward()
assert dict(os.environ) == environment
print(W.grad.sum())
"""


def start(code, cache):
    environment = os.environ | {"TINYGRAD_RNN_CACHE": str(cache), "PYTHONIOENCODING": "ascii"}
    command, pipe = [sys.executable, "-c", code], subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True)


def test_the_cache_is_shared_reused_repaired_and_never_stale(tmp_path):
    cache = tmp_path / "내 cache"
    for process in [start(SCRIPT.format(leak=0.5), cache) for _ in "ab"]:
        assert process.communicate()[0] == "4.0\n"
    compiled = {path: path.stat().st_mtime_ns for path in cache.rglob("*.nb?")}
    assert start(SCRIPT.format(leak=0.5), cache).communicate() == ("4.0\n", "")
    assert compiled and all(path.stat().st_mtime_ns == time for path, time in compiled.items())

    for path in cache.rglob("*.pack-*.nbc"):
        path.write_bytes(b"damaged")
    output, notice = start(SCRIPT.format(leak=1.0), cache).communicate()
    assert output == "12.0\n" and "compiling" in notice


def test_without_numba_the_error_says_what_to_install(tmp_path):
    code = "import sys; sys.modules['numba'] = None; import tinygrad_rnn as tr; tr.fuse(len)"
    assert 'pip install ".[fast]"' in start(code, tmp_path).communicate()[1]
