"""Local transforms on SIFT: the slides' experiment, and what each step of the codec adds."""

import functools
import itertools
import sys
from pathlib import Path

import numpy as np

import codec_peers
import datasets
import featpress as fp
from featpress.io.images import read_image, sift_features
from figures import markdown, mean_and_spread, panels

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import reference_decoder

SIZES = (8, 16, 32, 64)


BINS, KEPT = (2, 4, 8, 16, 32, 64), (4, 6, 8)


def _quantisers(train):
    """Yield ((kept, bins, name), round trip) for each of three samples of `train`."""
    for seed in range(3):
        sample = train[np.random.default_rng(seed).permutation(len(train))[:100_000]]
        deep, root = fp.PartitionTree.fit(sample, 6), fp.PartitionTree.fit(sample, 0)
        transforms = {
            "one PCA": fp.LocalTransforms(root, [0]),
            "merged": fp.LocalTransforms(deep, fp.grassmann.merge(deep, 8)),
        }
        for (name, local), dims in itertools.product(transforms.items(), KEPT):
            low, high = np.percentile(local.transform(sample, dims)[1], (0.5, 99.5), axis=0)
            for count in BINS:
                yield (
                    (dims, count, name),
                    functools.partial(_round_trip, local, low, (high - low) / count, count),
                )


def _round_trip(local, low, width, count, rows):
    ids, Z = local.transform(rows, len(low))
    return local.inverse_transform(
        ids, low + (np.clip((Z - low) // width, 0, count - 1) + 0.5) * width
    )


def _matches(pairs, change):
    keys = [
        fp.match(change(first), change(second)) @ (1 << 32, 1 << 8) + number
        for number, (first, second) in enumerate(pairs)
    ]
    return np.concatenate(keys)


def slides(data):
    def features(pattern):
        return [sift_features(read_image(path), 2000)[1] for path in sorted(data.glob(pattern))]

    firsts, query = features("homographies/*/img1*"), datasets.sift(data, "query")
    pairs = [
        pair
        for n in (2, 3)
        for pair in zip(firsts, features(f"homographies/*/img{n}*"), strict=True)
    ]
    before, results = _matches(pairs, np.asarray), {}
    for_errors = _quantisers(datasets.sift(data, "train"))
    for_matches = _quantisers(np.concatenate(features("queries/*/reference/*[0-5].jpg")))
    for (key, change), (_, other) in zip(for_errors, for_matches, strict=True):
        again = 100 * np.isin(before, _matches(pairs, other)).mean()
        results.setdefault(key, []).append((codec_peers.squared_error(query, change(query)), again))

    figure, row = panels(
        ("Quantisation bins", "Squared error"), ("Quantisation bins", "Repeatability, %")
    )
    for measure, axes in enumerate(row):
        for number, dims in enumerate(KEPT):
            for name, style in (("one PCA", "--"), ("merged", "-")):
                axes.semilogx(
                    BINS,
                    [np.mean(results[dims, count, name], axis=0)[measure] for count in BINS],
                    f"C{number}.{style}",
                    base=2,
                    label=f"{dims} kept, {name}",
                )
    row[0].legend(fontsize="small")
    rows = []
    for dims in KEPT:
        for count in (4, 16, 64):
            one, merged = (
                np.transpose(results[dims, count, name]) for name in ("one PCA", "merged")
            )
            rows.append(
                [
                    dims,
                    count,
                    mean_and_spread(one[0], 0),
                    mean_and_spread(merged[0], 0),
                    f"{1 - merged[0].mean() / one[0].mean():.0%}",
                    mean_and_spread(one[1]),
                    mean_and_spread(merged[1]),
                ]
            )
    header = [
        "Kept",
        "Bins",
        "Error, one PCA",
        "Error, merged",
        "Less by",
        "Repeatability, one PCA",
        "Repeatability, merged",
    ]
    return markdown(header, rows), figure


def _entropy(groups, symbols):
    """The bits of all symbols, with ideal tables for each group."""

    def total(keys):
        counts = np.unique_counts(keys).counts
        return np.sum(counts * np.log2(counts))

    return total(groups) - total(groups * 4096 + symbols + 2048)


def scalar_errors(codec, rows):
    """The model's transforms with a plain quantiser: dead zone, ideal entropy and centroids."""
    model = reference_decoder.Model(codec.to_bytes())
    means, levels = (
        np.array([cluster[part] for cluster in model.clusters[:-1]]) for part in (1, 2)
    )
    axes, variances = np.array(model.axes), 4.0 ** ((levels - 160) / 6 + model.exponent)
    near = fp.nearest(rows, means, 3)[1]
    Z = np.empty((*near.shape, 128))
    for cluster in range(len(means)):
        Z[near == cluster] = (rows[(near == cluster).any(axis=1)] - means[cluster]) @ axes[
            cluster
        ].T
    points = []
    for step in np.geomspace(2.2, 80, 18):
        floored = np.maximum(variances[near], step**2 / 12)
        picked = np.arange(len(rows)), (Z**2 / floored + np.log(floored)).sum(axis=2).argmin(axis=1)
        values, clusters = Z[picked], near[picked]
        rounding = np.where(variances[clusters] < step**2, 0.4, 0.5)
        symbols = (np.sign(values) * np.floor(np.abs(values) / step + rounding)).astype(int)
        cells = np.unique_inverse(levels[clusters] * 4096 + symbols).inverse_indices
        values = (np.bincount(cells.ravel(), values.ravel()) / np.bincount(cells.ravel()))[cells]
        decoded = np.empty(rows.shape)
        for cluster in range(len(means)):
            decoded[clusters == cluster] = (
                values[clusters == cluster] @ axes[cluster] + means[cluster]
            )
        bits = _entropy(levels[clusters], symbols) + _entropy(0 * clusters, clusters)
        points.append(
            (bits / 8 / len(rows), np.log(codec_peers.squared_error(rows, decoded.clip(0, 255))))
        )
    return np.exp(np.interp(SIZES, *np.transpose(points[::-1])))


def _plot(base, query, model):
    figure, (errors, recalls) = panels(
        ("Bytes a vector", "Squared error"), ("Bytes a vector", "Recall@1, %")
    )
    sizes, truth = (4, 8, 12, 16, 24, 32, 48, 64), fp.nearest(query, base)[1]
    decoded = [model.decode(model.encode(base, size)) for size in sizes]
    errors.semilogy(
        sizes, [codec_peers.squared_error(base, rows) for rows in decoded], "k.-", label="featpress"
    )
    recalls.plot(
        sizes,
        [100 * np.mean(fp.nearest(query, rows)[1] == truth) for rows in decoded],
        "k.-",
        label="featpress",
    )
    peers = codec_peers.figures("sift")
    for number, family in enumerate(("PQ", "OPQ", ("RQ", "PRQ"), ("LSQ", "PLSQ"), "SQ", "RaBitQ")):
        found = [
            peer for name, peer in peers.items() if name.removeprefix("RR128,").startswith(family)
        ]
        style = {
            "color": f"C{number}",
            "marker": "osD^vx"[number],
            "s": 18,
            "label": family if isinstance(family, str) else ", ".join(family),
        }
        recalls.scatter(
            [peer["bytes"] for peer in found], [100 * peer["recall"] for peer in found], **style
        )
        if family != "RaBitQ":
            errors.scatter(
                [peer["bytes"] for peer in found], [peer["error"] for peer in found], **style
            )
    recalls.legend(fontsize="small")
    return figure


def codec(data):
    train, base, query = (datasets.sift(data, part) for part in ("train", "base", "query"))
    steps = {
        "One PCA": {"n_transforms": 1},
        "8 kd-tree leaves (a shallower tree)": {"n_transforms": 8, "refine": False},
        "64 leaves merged to 8 transforms": {"n_transforms": 8, "height": 6, "refine": False},
        "The same 8, refined": {"n_transforms": 8, "height": 6},
        "64 leaves": {"n_transforms": 64, "refine": False},
        "64, refined": {"n_transforms": 64},
        "256, refined (the default)": {},
    }
    rows = []
    for name, options in steps.items():
        model = fp.DescriptorCodec.fit(train, **options)
        errors = [
            codec_peers.squared_error(base, model.decode(model.encode(base, size)))
            for size in SIZES
        ]
        rows.append(
            [name, *(f"{error:,.0f}" for error in errors), f"{len(model.to_bytes()) / 1e3:,.0f}"]
        )
    rows.append(
        [
            "The default's transforms with a plain quantiser",
            *(f"{error:,.0f}" for error in scalar_errors(model, base[::4])),
            "",
        ]
    )
    peers = codec_peers.figures("sift")
    rows.append(
        [
            "Faiss PQ",
            *(f"{peers[f'PQ{size}np']['error']:,.0f}" for size in SIZES),
            f"{peers['PQ8np']['model_bytes'] / 1e3:.0f}",
        ]
    )
    best = [
        min(
            (peer for peer in peers.values() if peer["bytes"] == size),
            key=lambda peer: peer["error"],
        )
        for size in SIZES
    ]
    models = [peer["model_bytes"] / 1e3 for peer in best]
    rows.append(
        [
            "Faiss's best",
            *(f"{peer['error']:,.0f}" for peer in best),
            f"{min(models):,.0f} to {max(models):,.0f}",
        ]
    )
    return markdown(
        ["Squared error", *(f"{size} bytes" for size in SIZES), "Model, kB"], rows
    ), _plot(base, query, model)
