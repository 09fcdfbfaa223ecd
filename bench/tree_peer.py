"""`PartitionTree.fit`, as a NumPy user would write it."""

import numpy as np


def numpy_tree(X, height):
    def pca(rows):
        centred = rows - rows.mean(axis=0)
        return np.linalg.eigh((centred.T @ centred).astype(float))

    def grow(rows, levels):
        pca(rows)
        if levels:
            values = rows[:, rows.var(axis=0).argmax()]
            left = values <= np.median(values)
            grow(rows[left], levels - 1)
            grow(rows[~left], levels - 1)

    grow(X @ pca(X)[1].astype("f4"), height)
