import os

import pytest


@pytest.fixture(autouse=True, scope="package")
def own_cache(tmp_path_factory):
    """Compile afresh, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        if "TINYGRAD_RNN_CACHE" not in os.environ:
            patch.setenv("TINYGRAD_RNN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
