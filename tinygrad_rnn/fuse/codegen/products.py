"""Matrix products for compiled loops. BLAS would rearrange the weights anew at every time step.

Packed weights are panels, two vectors wide and padded with zeros, in the order that the product
reads them. This file is compiled once for each dtype, which sets LANES, and shared by all loops.
"""

from typing import Any

from tinygrad_rnn.fuse.codegen.tiles import ahead, copy_vector, tile, transpose_square

LANES = 8
DEPTH = 320  # this much of a panel stays in the first cache…
HEIGHT = 96  # …while this many rows of the input wait in the second


def pack(panels: Any, w: Any, w_row: int, w_column: int, depth: int, width: int) -> None:
    """Copy a (depth, width) matrix with any strides into panels."""
    whole = width // LANES * LANES if w_column == 1 or w_row == 1 else 0
    deep = depth if w_column == 1 else depth // LANES * LANES
    for top in range(0, deep, LANES):
        for n in range(0, whole, LANES):
            half = n % (2 * LANES)
            target = ahead(panels, (n - half) * depth + half + top * 2 * LANES)
            source = ahead(w, top * w_row + n * w_column)
            if w_column == 1:
                for k in range(min(LANES, deep - top)):
                    copy_vector(ahead(target, k * 2 * LANES), ahead(source, k * w_row))
            else:
                transpose_square(target, source, w_column)
    for n in range((width + LANES - 1) // LANES * LANES):  # the edges, number by number
        half = n % (2 * LANES)
        for k in range(deep if n < whole else 0, depth):
            number = w[k * w_row + n * w_column] if n < width else 0
            panels[(n - half) * depth + half + k * 2 * LANES] = number


def multiply(
    c: Any, c_row: int, a: Any, a_row: int, a_column: int, panels: Any,
    height: int, depth: int, width: int, add: int,
) -> None:  # fmt: skip
    """c = a·panels, or c += a·panels. Rows of c are written in whole vectors."""
    vectors = (width + LANES - 1) // LANES
    widest = 8 if height == 1 else 4 if height <= 3 else 2
    top = 0
    while top < height:
        bottom = height if height - top < 2 * HEIGHT else top + HEIGHT
        k = 0
        while k < depth:
            deep = depth - k if depth - k <= DEPTH else min(DEPTH, (depth - k) // 2)
            v = 0
            while v < vectors:
                wide = widest
                while wide > vectors - v:
                    wide >>= 1
                panel = ahead(panels, (v * depth + 2 * k) * LANES)
                i = top
                while i < bottom:
                    left = bottom - i  # a tile of few rows would leave the CPU waiting
                    rows = left if left <= 6 else 4 if left <= 9 else 5 if left % 6 > 0 else 6
                    target = ahead(c, i * c_row + v * LANES)
                    source = ahead(a, i * a_row + k * a_column)
                    size = 2 * LANES * depth
                    tile(
                        rows,
                        wide,
                        (target, c_row, source, a_row, a_column, panel, size, deep, add | k),
                    )
                    i += rows
                v += wide
            k += deep
        top = bottom
