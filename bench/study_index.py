"""How an index's lists should share local transforms. Usage: study_index.py DATA_DIRECTORY"""

import sys
from pathlib import Path

import numpy as np

import featpress as fp
from figures import markdown
from index_sets import load_set

LIST_COUNT, TRANSFORM_COUNT = 2000, 54  # what Index.fit chooses for a million SIFT rows
TRAINING_ROWS, TEST_ROWS = 165_000, 100_000
CODE_BITS = (256, 480)
# The code's squared error on a unit Gaussian, by bits per coefficient.
ERRORS = np.array([1, 0.279, 0.0753, 0.0205, 0.0055, 0.0015, 0.00041, 0.00012])


class Transforms:
    """The PCA of each group's residuals, with the index's shrinkage and bit allocation."""

    def __init__(self, residuals, row_groups):
        width = residuals.shape[1]
        pooled = residuals.T @ residuals / len(residuals)
        groups = (residuals[row_groups == group] for group in range(row_groups.max() + 1))
        covariances = [(rows.T @ rows + width * pooled) / (len(rows) + width) for rows in groups]
        self.variances, self.axes = np.linalg.eigh(covariances)

    def get_error_forms(self, bit_count):
        """For each transform, the matrix Q for which a residual r has the expected error rᵀQr."""
        benefits = self.variances[:, :, None] * -np.diff(ERRORS)
        thresholds = np.sort(benefits.reshape(len(benefits), -1))[:, -bit_count]
        depths = (benefits >= thresholds[:, None, None]).sum(axis=2)
        return (self.axes * ERRORS[depths][:, None, :] @ self.axes.mT).astype(np.float32)


def compute_scatters(residuals, lists):
    order = lists.argsort()
    parts = np.split(residuals[order], lists[order].searchsorted(np.arange(1, LIST_COUNT)))
    return np.array([(rows.T @ rows).ravel() for rows in parts])


def group_by_centroid(centroids):
    return fp.VisualWords.fit(centroids, TRANSFORM_COUNT, iterations=10).assign(centroids)


def group_by_grassmann_merge(rows, centroids, height):
    """Each list takes the merged node of the kd-tree leaf that holds its centroid."""
    tree = fp.PartitionTree.fit(rows, height)
    nodes = fp.grassmann.merge(tree, TRANSFORM_COUNT)[tree.route(centroids)]
    return np.unique(nodes, return_inverse=True)[1]


def refine_by_coding_cost(groups, residuals, lists):
    """Moves each list to the transform that codes its rows best. The transforms are fitted on the
    other half of the rows, or every list would stay with the one that has seen it."""
    halves = [slice(0, None, 2), slice(1, None, 2)]
    scatters = [compute_scatters(residuals[half], lists[half]) for half in halves]
    for _ in range(3):
        costs = 0
        for half, other_scatters in zip(halves, scatters[::-1], strict=True):
            forms = Transforms(residuals[half], groups[lists[half]]).get_error_forms(CODE_BITS[0])
            costs += other_scatters @ forms.reshape(len(forms), -1).T
        groups = costs.argmin(axis=1)
    return groups


def main(data):
    rows = load_set("SIFT", data).rows[: TRAINING_ROWS + TEST_ROWS]
    training = slice(TRAINING_ROWS)
    words = fp.VisualWords.fit(rows[training], LIST_COUNT, iterations=10)
    centroids, lists = words.centers, words.assign(rows)
    residuals = rows - centroids[lists]
    test_scatters = compute_scatters(residuals[TRAINING_ROWS:], lists[TRAINING_ROWS:])

    by_centroid = group_by_centroid(centroids)
    by_merge = group_by_grassmann_merge(rows[training], centroids, 8)
    groupings = {
        "One transform": np.zeros(LIST_COUNT, int),
        "Random groups": np.arange(LIST_COUNT) % TRANSFORM_COUNT,
        "Grassmann merge of 64 leaves": group_by_grassmann_merge(rows[training], centroids, 6),
        "Grassmann merge of 256 leaves": by_merge,
        "The same, then coding cost": refine_by_coding_cost(
            by_merge, residuals[training], lists[training]
        ),
        "k-means of the centroids": by_centroid,
        "k-means, then coding cost": refine_by_coding_cost(
            by_centroid, residuals[training], lists[training]
        ),
    }
    table = []
    for name, groups in groupings.items():
        transforms = Transforms(residuals[training], groups[lists[training]])
        forms = (transforms.get_error_forms(bits)[groups] for bits in CODE_BITS)
        errors = [np.vdot(test_scatters.astype(np.float64), form) / TEST_ROWS for form in forms]
        table.append([name, *(f"{error:,.0f}" for error in errors)])
    print(markdown(["Grouping", *(f"Error at {bits} bits" for bits in CODE_BITS)], table))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
