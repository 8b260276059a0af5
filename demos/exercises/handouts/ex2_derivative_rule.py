"""Exercise 2: teach the engine three new ops by writing their derivative rules.

A rule gets g = ∂L/∂out, the op's output and the op's inputs, all arrays. It returns ∂L/∂input:

    def tanh_rule(g, out, x):
        return g * (1 - out * out)

1. softplus(x) = log(1 + eˣ), entry by entry.
2. hypot(a, b) = √(a² + b²), entry by entry. Two inputs need two rules. Can you reuse `out`?
3. normalise(x) = x / ‖x‖, for a vector x. Each entry of x moves every entry of the output, so
   ∂L/∂x[j] = Σᵢ g[i] · ∂out[i]/∂x[j]. The sum has a short form that needs no matrix.

Try it:    python ex2_derivative_rule.py
Check it:  tinygrad-rnn check ex2_derivative_rule.py
"""

from typing import Any

import numpy as np

import tinygrad_rnn as tr

EXERCISE = "derivative_rule"  # tells the checker which exercise this file answers


def softplus_rule(g: Any, out: Any, x: Any) -> Any:
    # answer
    return g * np.exp(x - out)  # eˣ / (1 + eˣ), in a form that cannot overflow
    # starter
    # return g  # TODO
    # end


def hypot_rule_a(g: Any, out: Any, a: Any, b: Any) -> Any:
    # answer
    return g * a / out
    # starter
    # return g  # TODO
    # end


def hypot_rule_b(g: Any, out: Any, a: Any, b: Any) -> Any:
    # answer
    return g * b / out
    # starter
    # return g  # TODO
    # end


def normalise_rule(g: Any, out: Any, x: Any) -> Any:
    # answer
    # Stretching x changes nothing, so the part of g that lies along the output is lost.
    return (g - out * (g @ out)) / np.sqrt(x @ x)
    # starter
    # return g  # TODO
    # end


softplus = tr.op("softplus", lambda x: np.logaddexp(0, x), softplus_rule)
hypot = tr.op("hypot", np.hypot, hypot_rule_a, hypot_rule_b)
normalise = tr.op("normalise", lambda x: x / np.sqrt(x @ x), normalise_rule)


if __name__ == "__main__":
    x = tr.Tensor([3.0, 4.0], requires_grad=True)
    normalise(x)[0].backward()
    print(f"The gradient of normalise(x)[0] is {x.grad}. By hand, it is [0.128 -0.096].")
