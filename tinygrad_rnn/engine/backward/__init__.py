"""The core's walk with its safeguards and its speed. Start at gradients.py."""

from .gradients import backpropagate, grad, jacobian
from .ledgers import Edge

__all__ = ["Edge", "backpropagate", "grad", "jacobian"]
