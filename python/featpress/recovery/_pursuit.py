"""The convex solver: min ‖x‖₁ subject to ‖Ax - y‖ ≤ noise, on either side of the transition.

This is Douglas-Rachford splitting. Orthonormal rows make its projection one `transform` and one
`adjoint`. Anchoring and restarts (Lu and Yang, "Restarted Halpern PDHG for linear programming",
2024) give it a linear rate where the plain iteration crawls.
"""

import dataclasses
import math

import numpy as np

from featpress.recovery._problem import TOLERANCE, Array, Problem, row_dots, row_norms

_STRIDE = 16  # Iterations between looks at the gap.


@dataclasses.dataclass
class Pursuit:
    """The solver's state, an array entry or row for each row of the problem."""

    x: Array  # The sparse iterate.
    lower: Array  # The best lower bound so far on the least ‖x‖₁.
    converged: Array
    infeasible: Array
    _point: Array  # x + step·u, where u is a subgradient of the norm at x.
    _anchor: Array
    _anchor_x: Array
    _step: Array
    _age: Array  # Iterations since the last restart.
    _total: Array
    _anchor_move: Array  # How far an iteration moved the point at the last restart.
    _last_move: Array

    @classmethod
    def start(cls, problem: Problem, x: Array) -> Pursuit:
        count = len(problem)
        x = x.astype(np.float64)
        step = np.full(count, 0.25 / math.sqrt(problem.operator.m))
        point = x + step[:, None] * np.sign(x)
        return cls(
            x=x,
            lower=np.zeros(count),
            converged=np.zeros(count, bool),
            infeasible=np.zeros(count, bool),
            _point=point,
            _anchor=point.copy(),
            _anchor_x=x.copy(),
            _step=step,
            _age=np.zeros(count),
            _total=np.zeros(count),
            _anchor_move=np.full(count, np.inf),
            _last_move=np.full(count, np.inf),
        )

    def __getitem__(self, rows: Array) -> Pursuit:
        return Pursuit(**{name: array[rows] for name, array in vars(self).items()})

    def __setitem__(self, rows: Array, part: Pursuit) -> None:
        for name, array in vars(self).items():
            array[rows] = getattr(part, name)

    def advance(self, problem: Problem, iterations: int) -> Array:
        """Run each row until it ends or has spent `iterations`. Returns what each spent."""
        limit = np.minimum(problem.budget, iterations)
        spent = np.zeros(len(problem), np.int64)
        rows = np.flatnonzero(limit > 0)
        part, problem = self[rows], problem[rows]
        while rows.size:
            stride = min(_STRIDE, int((limit - spent)[rows].min()))
            part._iterate(problem, stride)
            spent[rows] += stride
            stop = part.converged | part.infeasible | (spent[rows] == limit[rows])
            if stop.any():
                self[rows[stop]] = part[stop]
                rows, part, problem = rows[~stop], part[~stop], problem[~stop]
        return spent

    def _clip(self, problem: Problem, point: Array) -> Array:
        """step·u: what the soft threshold takes off `point`."""
        step = self._step[:, None]
        clipped: Array = np.minimum(point, step)
        return clipped if problem.nonnegative else np.maximum(clipped, -step, out=clipped)

    def _iterate(self, problem: Problem, count: int) -> None:
        operator, radius = problem.operator, problem.noise - problem.rounding
        noisy = radius.any()
        point = self._point
        for left in reversed(range(count)):
            reflected = self._clip(problem, point)
            reflected *= -2
            reflected += point
            multiplier = problem.residuals(reflected)
            if noisy:
                size = np.maximum(row_norms(multiplier), 1e-300)
                multiplier *= np.maximum(1 - radius / size, 0)[:, None]
            image = operator.adjoint(2 * multiplier)
            if left == 0:
                self._raise_lower_bound(problem, multiplier, image / 2, radius)
            image += reflected
            if left == 0:
                plain, move = (image + point) / 2, row_norms(image - point)
            self._age += 1
            point = image
            point -= self._anchor
            point *= (self._age / (self._age + 1))[:, None]
            point += self._anchor
        self._point = point
        self._total += count

        clipped = self._clip(problem, plain)
        self.x = plain - clipped
        objective = np.abs(self.x).sum(axis=1)
        feasible = problem.fits(row_norms(problem.residuals(self.x)))
        self.converged = feasible & (objective - self.lower <= TOLERANCE * objective)
        # Where no x ≥ 0 fits, the iterate settles while the bound grows without end.
        self.infeasible = self.lower > 100 * np.maximum(objective, 1)
        self._restart(plain, clipped, move, problem)

    def _raise_lower_bound(self, problem: Problem, v: Array, image: Array, radius: Array) -> None:
        """Any v with Aᵀv ≤ 1 in magnitude bounds the least ‖x‖₁ by y·v - radius·‖v‖."""
        peak = np.maximum(problem.magnitudes(image).max(axis=1), 1e-100)
        value = row_dots(problem.y, v) - radius * row_norms(v)
        self.lower = np.maximum(self.lower, value / peak)

    def _restart(self, point: Array, clipped: Array, move: Array, problem: Problem) -> None:
        due = (move <= 0.2 * self._anchor_move) | (self._age >= 0.36 * self._total)
        due |= (move <= 0.8 * self._anchor_move) & (move > self._last_move)
        self._last_move = move
        if not due.any():
            return
        # The best step weighs the primal and dual distances to the solution equally. Their
        # travel since the last restart stands in for those.
        x, clipped, anchor_x = self.x[due], clipped[due], self._anchor_x[due]
        primal = row_norms(x - anchor_x) + 1e-300
        dual = row_norms(clipped - (self._anchor[due] - anchor_x)) + 1e-300
        change = np.clip(np.sqrt(primal / dual), 0.25, 4)
        self._point[due] = self._anchor[due] = x + change[:, None] * clipped
        self._anchor_x[due] = x
        self._step[due] *= change
        self._age[due] = 0
        self._anchor_move[due] = move[due] * np.sqrt(change)
        self._last_move[due] = np.inf
