"""Conversion itself is tested in tests/parity, which needs PyTorch."""

import subprocess
import sys

import pytest

from tinygrad_rnn import nn


def test_importing_the_layers_does_not_import_pytorch():
    code = "import sys; from tinygrad_rnn.nn import to_torch; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("convert", [nn.from_torch, nn.to_torch])
def test_converting_without_pytorch_says_how_to_install_it(convert, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="pip install torch"):
        convert(nn.Linear(2, 3))
