"""Nearest-neighbour accuracy over random half splits of each class."""

import functools

import numpy as np

import featpress as fp


@functools.cache
def _half_splits(labels, count):
    rng, labels = np.random.default_rng(0), np.array(labels)
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    trains = [
        np.concatenate([rng.permutation(rows)[: len(rows) // 2] for rows in classes])
        for _ in range(count)
    ]
    return [(train, np.setdiff1d(np.arange(len(labels)), train)) for train in trains]


def half_splits(labels, count=100):
    """(training rows, test rows) of each split; the same for every caller."""
    return _half_splits(tuple(labels), count)


def split_accuracy(features, labels, count=100):
    """The percentage right in each split."""
    # Half of all rows are for training, so one of 32 neighbours is, but for once in 2³² times.
    neighbours = fp.nearest(features, features, 33)[1]
    scores = []
    for train, test in half_splits(labels, count):
        nearest = neighbours[test, np.isin(neighbours[test], train, kind="table").argmax(axis=1)]
        scores.append(100 * np.mean((labels[nearest] == labels[test]) & (nearest != test)))
    return np.array(scores)
