"""Hyperparameter search for the baselines: coordinate descent on a logarithmic grid."""

import math
from collections.abc import Callable, Sequence
from functools import cache

GRID = tuple(2 ** (step / 4) for step in range(-16, 41))  # 1/16 to 1,024


def run_coordinate_descent(
    objective: Callable[..., float],
    fixed_values: Sequence[float | None],
    start: float,
    step_sizes: Sequence[int] = (4, 2),
) -> tuple[float, ...]:
    """Return ``fixed_values``, with each ``None`` chosen from ``GRID`` to minimize ``objective``.

    ``objective`` takes one argument per value. ``step_sizes`` are in grid points, used in turn.
    """
    free_axes = [axis for axis, value in enumerate(fixed_values) if value is None]

    def get_values(point: tuple[int, ...]) -> tuple[float, ...]:
        return tuple(GRID[i] if x is None else x for i, x in zip(point, fixed_values, strict=True))

    @cache
    def compute_loss(point: tuple[int, ...]) -> float:
        is_on_grid = all(0 <= index < len(GRID) for index in point)
        return objective(*get_values(point)) if is_on_grid else math.inf

    current = (GRID.index(start),) * len(fixed_values)
    for step_size in step_sizes:
        previous = None
        while current != previous:
            previous = current
            for axis in free_axes:
                for step in (step_size, -step_size):
                    candidate = (*current[:axis], current[axis] + step, *current[axis + 1 :])
                    if compute_loss(candidate) < compute_loss(current):
                        current = candidate
                        break
    return get_values(current)
