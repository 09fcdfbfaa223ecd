"""Takes a block of rows through the stages, each row only as far as it needs."""

import numpy as np

from featpress.recovery._identify import error_bounds
from featpress.recovery._polish import STEPS, polish
from featpress.recovery._problem import TOLERANCE, Array, Problem, row_counts, row_norms
from featpress.recovery._pursuit import Pursuit
from featpress.recovery._search import search
from featpress.recovery._transition import most_nonzeros

_SEARCH_GOALS = (3e-2, 1e-3, 1e-5)  # Residuals at which polishing is tried.
_FIRST_PURSUIT = 128  # Iterations before polishing is tried again; doubled each time.

# This far inside the transition, the original is the ℓ¹ minimiser for 999 seeds in 1,000 or more.
# It is returned without the proof, which would cost several times as much as finding it.
_SAFE_DEVIATIONS = 3.1


class Solver:
    """Solves on construction. `x`, `error_bound` and `converged` then hold each row's result."""

    def __init__(self, problem: Problem, any_original: bool) -> None:
        """With `any_original`, an identified answer ends its row even if it is no ℓ¹ minimiser."""
        n, m = problem.operator.n, problem.operator.m
        self.x = np.zeros((len(problem), n))
        self.error_bound = np.full(len(problem), np.inf)
        self.converged = np.zeros(len(problem), bool)
        self._problem = problem
        self._safe = (
            m if any_original else most_nonzeros(n, m, problem.nonnegative, _SAFE_DEVIATIONS)
        )
        if m == n:
            self._invert()
        else:
            self._search()
            self._pursue()

    def _invert(self) -> None:
        problem = self._problem
        self.x = problem.operator.adjoint(problem.y)
        if problem.nonnegative:
            np.maximum(self.x, 0, out=self.x)
        problem.budget[:] -= 1
        self.error_bound, self.converged = self._judge(problem, self.x)

    @staticmethod
    def _judge(problem: Problem, x: Array) -> tuple[Array, Array]:
        """Each row's error bound, and whether it fits y."""
        residual = row_norms(problem.residuals(x))
        fits = problem.fits(residual)
        return np.where(fits, error_bounds(problem, x, residual), np.inf), fits

    def _try(self, rows: Array, start: Array) -> None:
        """Polish `start`, and keep the rows that turn out to be the original."""
        problem = self._problem[rows]
        x, spent = polish(problem, start)
        self._problem.budget[rows] -= spent
        bound, _ = self._judge(problem, x)
        found = np.isfinite(bound)
        self.x[rows] = x
        self.error_bound[rows] = bound
        self.converged[rows] = found & (row_counts(x != 0) <= self._safe)

    def _search(self) -> None:
        rows = np.arange(len(self.x))
        state = np.zeros(self.x.shape, np.float32)
        for goal in _SEARCH_GOALS:
            go = self._problem.budget[rows] >= 2 * STEPS
            rows, state = rows[go], state[go]
            if not rows.size:
                return
            start, spent, reached = search(self._problem[rows], state, goal)
            self._problem.budget[rows] -= spent
            self._try(rows, start)
            go = reached & np.isinf(self.error_bound[rows])
            rows, state = rows[go], state[go]

    def _pursue(self) -> None:
        """Minimise for the rows that are left, which proves, refutes or finds their originals."""
        rows = np.flatnonzero(~self.converged)
        if not rows.size:
            return
        pursuit = Pursuit.start(self._problem[rows], self.x[rows])
        iterations = _FIRST_PURSUIT
        while rows.size:
            self._problem.budget[rows] -= pursuit.advance(self._problem[rows], iterations)
            iterations *= 2
            unknown = np.isinf(self.error_bound[rows]) & ~pursuit.infeasible
            if unknown.any():
                self._try(rows[unknown], self._largest(pursuit.x[unknown]))
            self.converged[rows] |= self._is_minimal(rows, pursuit)

            ended = pursuit.converged | pursuit.infeasible | (self._problem.budget[rows] <= 0)
            # An original that is neither proved nor refuted at the cap is still the best answer.
            taken = ended & ~self.converged[rows]
            taken &= pursuit.converged | np.isinf(self.error_bound[rows])
            if taken.any():
                done = rows[taken]
                self.x[done], self.converged[done] = pursuit.x[taken], pursuit.converged[taken]
                self.error_bound[done], _ = self._judge(self._problem[done], self.x[done])
            go = ~(ended | self.converged[rows])
            rows, pursuit = rows[go], pursuit[go]

    def _largest(self, x: Array) -> Array:
        """`x` cut down to about as many entries as a recoverable original can have."""
        n, m = self._problem.operator.n, self._problem.operator.m
        count = max(1, most_nonzeros(n, m, self._problem.nonnegative, -3))
        magnitudes = np.abs(x)
        least = np.partition(magnitudes, n - count, axis=1)[:, n - count, None]
        return np.asarray(x * (magnitudes >= least))

    def _is_minimal(self, rows: Array, pursuit: Pursuit) -> Array:
        """Whether the original was found and, to the precision of y, meets the lower bound."""
        x, problem = self.x[rows], self._problem[rows]
        objective = np.abs(x).sum(axis=1)
        # Noise lets the minimiser shrink by up to its norm times that of the dual vector.
        slack = 2 * problem.noise * np.sqrt(problem.operator.n)
        gap = objective - pursuit.lower
        minimal = gap <= 2 * TOLERANCE * objective + slack
        return np.asarray(np.isfinite(self.error_bound[rows]) & minimal)
