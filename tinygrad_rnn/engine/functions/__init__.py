"""NumPy's signatures for the ops that take static arguments, and functions made of other ops."""

from .elementwise import *  # noqa: F403
from .products import *  # noqa: F403
from .reductions import *  # noqa: F403
from .shapes import *  # noqa: F403
