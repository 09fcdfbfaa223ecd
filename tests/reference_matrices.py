"""The seeded matrices in plain NumPy, as docs/formats/projection.md defines them."""

import itertools
import math

import numpy as np
import scipy.linalg
import scipy.sparse

_WORD, _GAMMA = 2**64 - 1, 0x9E3779B97F4A7C15


def _mix(z):
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB & _WORD
    return z ^ z >> 31


def _bits(seed, stream, counter):
    key = _mix(_mix(seed + _GAMMA & _WORD) + stream & _WORD)
    return _mix(key + (counter + 1) * _GAMMA & _WORD)


def _signs(word, count):
    return np.array([1 - 2 * (word >> bit & 1) for bit in range(count)])


def _normals(seed, stream):
    for counter in itertools.count(0, 2):
        u, v = (2 * ((_bits(seed, stream, counter + i) >> 12) + 0.5) / 2**52 - 1 for i in (0, 1))
        if (square := u * u + v * v) < 1:
            yield from (value * math.sqrt(-2 * math.log(square) / square) for value in (u, v))


def haar(X, m, seed):
    gaussian = np.array([np.fromiter(_normals(seed, 4 + i), float, X.shape[1]) for i in range(m)])
    Q, R = np.linalg.qr(gaussian.T)
    return X @ (Q * np.sign(np.diag(R)))


def fast(X, m, seed):
    n, totals = X.shape[1], 1 << (max(256, 3 * m) - 1).bit_length()
    if n < 64:
        return haar(X, m, seed)
    return _rotate(X.copy() if n < 2 * totals else _fold(X, totals, seed), m, seed)


def _fold(X, length, seed):
    n, window = X.shape[1], max(256, length // 16)
    slots, blocks = length // window, n // length
    X = X * np.concatenate([_signs(_bits(seed, 0, i), 64) for i in range(n // 64 + 1)])[:n]
    totals, hadamard = np.zeros((len(X), length)), scipy.linalg.hadamard(window)
    for w in range(blocks * slots):
        mixed, key = X[:, w * window : (w + 1) * window] @ hadamard, _bits(seed, 1, w // slots)
        for piece in range(window // 16):
            word = piece * 0x9E3779B9 + key & 0xFFFFFFFF
            word = (word ^ word >> 16) * 0x85EBCA6B + (key >> 32) & 0xFFFFFFFF
            word = (word ^ word >> 13) * 0xC2B2AE35 & 0xFFFFFFFF
            word ^= word >> 16
            start = 16 * (piece * slots + ((word >> 16) + w) % slots)
            totals[:, start : start + 16] += mixed[:, 16 * piece : 16 * piece + 16] * _signs(
                word, 16
            )
    rest, weight = n - blocks * length, math.sqrt(blocks * window * length / (n - length))
    totals[:, :rest] += weight * X[:, n - rest :]
    return totals / np.sqrt(blocks * window + weight**2 * (np.arange(length) < rest))


def _shuffled(pieces, number, seed):
    starts = []
    for i in range(pieces):
        starts.append(16 * i)
        j = _bits(seed, 2, number * pieces + i) * (i + 1) >> 64
        starts[i], starts[j] = starts[j], starts[i]
    return starts


def _rotate(X, m, seed):
    length = X.shape[1]
    pieces, radix = length // 16, 4 if length < 256 else 16
    passes = next(count for count in itertools.count() if radix**count >= 64 * pieces)
    order = []
    for number in range(passes):
        starts = _shuffled(pieces, number, seed)
        if length % 16:
            highest = starts.index(max(starts))
            starts[0], starts[highest] = starts[highest], starts[0]
            starts.append(length - 16)
        order += starts + starts[1 : 1 + -len(starts) % radix]
    tilt = np.array([[20, 21], [21, -20]]) / 29
    mixing = np.kron(tilt, scipy.linalg.hadamard(8 * radix) / math.sqrt(8 * radix))
    for first in range(0, len(order), radix):
        places = np.add.outer(order[first : first + radix], np.arange(16)).ravel()
        signs = np.concatenate([_signs(_bits(seed, 3, first + i), 16) for i in range(radix)])
        X[:, places] = X[:, places] * signs @ mixing
    sampled = [*_shuffled(pieces, passes, seed), 16 * pieces]
    return X[:, np.add.outer(sampled, np.arange(16)).ravel()[:m]]


def fingerprint(projection):
    """Three numbers that depend on every row, and on 1,000 columns from end to end."""
    n, m = projection.n_features, projection.n_components
    columns = np.array([(n - 1) * i // 999 for i in range(1000)])
    y = projection.transform(
        scipy.sparse.csr_array((np.sin(np.arange(1000.0) ** 2), columns, [0, 1000]), (1, n))
    )[0]
    return [float(y[0]), float(y[-1]), float(y @ np.cos(np.arange(m, dtype=float) ** 2))]
