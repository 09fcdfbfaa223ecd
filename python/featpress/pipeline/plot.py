"""A picture of an evaluation."""

from pathlib import Path

from featpress._extras import require
from featpress.pipeline.evaluation import Evaluation


def plot_evaluation(evaluation: Evaluation, path: Path, format: str) -> None:
    """Draw size, error, recall and matches against the rate. `format` is such as "png"."""
    results = evaluation.rates
    panels: dict[str, dict[str, list[float | None]]] = {
        "Archive, % of the source": {
            "": [r.total_bytes / evaluation.source_bytes for r in results]
        },
        "Error, % of a row's length": {"": [r.relative_error for r in results]},
    }
    if evaluation.queries:
        panels["Recall, %"] = {
            "at 1": [r.recall_at_1 for r in results],
            "at 10": [r.recall_at_10 for r in results],
        }
    if evaluation.verified_matches:
        panels["Verified matches found, %"] = {
            "restored": [r.matches_found for r in results],
            "original": [evaluation.matches_found] * len(results),
        }

    figure = require("matplotlib.figure").Figure((3.4 * len(panels), 3.4), layout="constrained")
    # A file's name need not be UTF-8, but matplotlib's text must be.
    name = Path(evaluation.source).name.encode(errors="replace").decode()
    figure.suptitle(name, parse_math=False)
    rates = [result.bytes_per_vector for result in results]
    for axes, (title, curves) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for label, shares in curves.items():
            axes.plot(rates, [100 * (share or 0) for share in shares], "o-", label=label)
        axes.set(title=title, xlabel="Bytes per vector", xscale="log")
        axes.set_xticks(rates, [f"{rate:g}" for rate in rates])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        if len(curves) > 1:
            axes.legend()
    figure.savefig(path, format=format, dpi=130)
