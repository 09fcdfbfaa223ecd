"""Compares a C++ build with the stored answers: python check.py [EMULATOR...] PROBE"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parent.parent
sys.path.append(str(TESTS))

from exact_lbp import exact_patterns  # noqa: E402
from samples import sift_like  # noqa: E402


def ask(*words):
    question = " ".join(map(str, words))
    output = subprocess.check_output(
        sys.argv[1:], input=question, text=True, cwd=TESTS / "fixtures"
    )
    kernels, *lines = output.splitlines()
    return kernels, *(np.array(line.split(), float) for line in lines)


for known in json.loads((TESTS / "fixtures" / "projections.json").read_text()):
    _, y = ask("project", *known["settings"])
    fingerprint = [y[0], y[-1], y @ np.cos(np.arange(len(y), dtype=float) ** 2)]
    np.testing.assert_allclose(fingerprint, known["fingerprint"], rtol=1e-9)

expected = np.load(TESTS / "fixtures" / "expected-v1.npz")
for name in (name for name in expected if name.startswith("blob")):
    rows = ask("decode", "model-v1.fpm", f"{name}.bin")[1].reshape(-1, 20)
    np.testing.assert_allclose(rows[:: 1 + len(rows) // 50], expected[name], rtol=1e-5, atol=1e-3)
np.testing.assert_allclose(
    ask("unpack", "opencv-sift-1.fpq")[1], expected["opencv-sift-1"][:, 4:].ravel(), atol=1e-3
)

for name, rows in np.load(TESTS / "fixtures" / "expected-model-v2.npz").items():
    decoded = ask("decode", f"model-v2-{name}.fpm", f"model-v2-{name}.blob")[1]
    np.testing.assert_allclose(decoded, rows.ravel(), atol=1e-3)

for name, rows in np.load(TESTS / "fixtures" / "expected-archives-v2.npz").items():
    actual, rows = (
        ask("archive", f"{name}.fpz")[1].reshape(-1, rows.shape[1])[::7],
        rows.astype("f4"),
    )
    if name.startswith("lossless"):
        np.testing.assert_array_equal(actual, rows)
    else:  # Rounding can move an integer by one.
        np.testing.assert_allclose(
            actual, rows, rtol=2e-3, atol=1 if name.startswith("colmap") else 1e-3
        )

stored = np.load(TESTS / "fixtures" / "fixed-codes-v1.npz")
for key in (key for key in stored if key.endswith(" rows")):
    prefix, rows = key.removesuffix("rows"), stored[key]
    question, *parts = ("index", "file") if key.startswith("index") else ("codes", "model", "codes")
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, part) for part in parts]
        for path in paths:
            stored[prefix + path.name].tofile(path)
        tolerance = 2e-3 * rows.std() + 1e-6 * np.abs(rows).max()
        np.testing.assert_allclose(ask(question, *paths)[1], rows.ravel(), atol=tolerance)

with tempfile.NamedTemporaryFile() as file:
    rows = sift_like(1000, 40)
    rows.tofile(file.name)
    kernels, decoded, nearest, found, *histograms = ask("exercise", file.name)
assert np.std(decoded - rows.ravel()) < 1.2
np.testing.assert_array_equal(nearest, np.arange(1000))
assert np.mean(found == nearest) > 0.99
for radius, counts in enumerate(histograms, 1):
    np.testing.assert_array_equal(counts, np.bincount(exact_patterns(rows, 8, radius).ravel()))
print(f"the {kernels} kernels agree")
