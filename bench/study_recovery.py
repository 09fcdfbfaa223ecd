"""Where recovery starts to work, measured beside the theory that `components_needed` rests on."""

import numpy as np

import featpress as fp
from featpress.recovery import _transition
from figures import markdown, panels
from recovery_trials import planted, quiet_recover

CASES = [
    (257, 20, False),
    (257, 20, True),
    (1021, 100, False),
    (2053, 12, False),
    (2053, 12, True),
    (4099, 60, True),
]
_SEEDS, _ROWS = 8, 5


def success(n, m, nonzeros, nonnegative, method):
    found = 0
    for seed in range(_SEEDS):
        X = planted(
            np.random.default_rng([seed, m]),
            _ROWS,
            n,
            nonzeros,
            "counts" if nonnegative else "signs",
        )
        p = fp.OrthoProjection(n, m, seed, method)
        found += quiet_recover(p, p.transform(X), nonnegative, max_iterations=2000).identified.sum()
    return found / (_SEEDS * _ROWS)


def transition(_data):
    figure, (signed, positive) = panels(
        *[
            ("Components over the theory's", f"Share recovered, {kind}")
            for kind in ("signed", "non-negative")
        ]
    )
    rows = []
    for number, (n, nonzeros, nonnegative) in enumerate(CASES):
        edge, planned = (
            _transition.transition(n, nonzeros, nonnegative),
            fp.components_needed(n, nonzeros, nonnegative),
        )
        lengths = np.rint(edge.components + edge.deviation * np.linspace(-3, 3, 7)).astype(int)
        row = [f"{nonzeros} of {n:,}{', non-negative' * nonnegative}", f"{edge.components:.0f}"]
        for method, style in (("haar", "--"), ("fast", "-")):
            shares = [success(n, int(m), nonzeros, nonnegative, method) for m in lengths]
            (positive if nonnegative else signed).plot(
                lengths / edge.components,
                shares,
                f"C{number}{style}",
                label=f"{nonzeros} of {n}, {method}",
            )
            # The area above the curve is the mean of the least length that succeeds.
            row.append(f"{lengths[-1] - np.trapezoid(shares, lengths):.0f}")
        rows.append([*row, planned, f"{success(n, planned, nonzeros, nonnegative, 'fast'):.0%}"])
    for axes in (signed, positive):
        axes.legend(fontsize="small")
    return markdown(
        ["Non-zeros", "Theory", "`haar`", "`fast`", "`components_needed`", "Recovered there"], rows
    ), figure
