"""Exercise 1: build an autodiff engine for single numbers, in about 40 lines.

A Value holds a number and remembers what it was computed from: for each input, that Value and
the local slope ∂self/∂input. Addition is done for you, as a pattern.

1. Write `-`, `*` and `tanh`.
2. Write `history`, which lists a Value and all that it came from, each once, inputs first.
3. Write `backward`. After `y.backward()`, every Value v behind y has v.grad = ∂y/∂v.

The chain rule: each use of v adds (the user's gradient) × (the local slope) to v.grad. So a Value
must hear from all its users before it passes its own gradient on.

A recurrent network's graph is thousands of nodes deep, too deep for recursion in Python.

Try it:    python ex1_scalar_engine.py
Check it:  tinygrad-rnn check ex1_scalar_engine.py
"""

import itertools
import math

EXERCISE = "scalar_engine"  # tells the checker which exercise this file answers

clock = itertools.count()


class Value:
    def __init__(self, data: float, *inputs: tuple[Value, float]) -> None:
        self.data = data
        self.grad = 0.0
        self.inputs = inputs  # pairs of (input, ∂self/∂input)
        self.born = next(clock)  # a Value is always younger than its inputs

    def __add__(self, other: Value) -> Value:
        return Value(self.data + other.data, (self, 1.0), (other, 1.0))

    def __sub__(self, other: Value) -> Value:
        # answer
        return Value(self.data - other.data, (self, 1.0), (other, -1.0))
        # starter
        # raise NotImplementedError
        # end

    def __mul__(self, other: Value) -> Value:
        # answer
        return Value(self.data * other.data, (self, other.data), (other, self.data))
        # starter
        # raise NotImplementedError
        # end

    def tanh(self) -> Value:
        out = math.tanh(self.data)
        # answer
        return Value(out, (self, 1 - out * out))
        # starter
        # raise NotImplementedError
        # end

    def history(self) -> list[Value]:
        # answer
        found, todo = {self}, [self]
        while todo:
            for x, _ in todo.pop().inputs:
                if x not in found:
                    found.add(x)
                    todo.append(x)
        return sorted(found, key=lambda value: value.born)
        # starter
        # raise NotImplementedError
        # end

    def backward(self) -> None:
        # answer
        self.grad = 1.0
        for value in reversed(self.history()):
            for x, slope in value.inputs:
                x.grad += value.grad * slope
        # starter
        # raise NotImplementedError
        # end


if __name__ == "__main__":
    w, h = Value(0.5), Value(1.0)
    for _ in range(3):
        h = w * h + Value(1.0)
    h.backward()
    print(f"h = {h.data} and dh/dw = {w.grad}. By hand, they are 1.875 and 2.75.")
