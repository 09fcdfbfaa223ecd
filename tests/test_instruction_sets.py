import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import featpress as fp


def test_the_fastest_set_is_the_default():
    program = "import featpress; print(featpress.instruction_set(), end='')"
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True)
        == (fp.instruction_sets()[-1])
    )


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86")
def test_the_sets_match_the_flags_that_linux_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx2 = {"avx2", "fma", "f16c", "bmi1", "bmi2", "popcnt"}
    avx512 = avx2 | {"avx512f", "avx512cd", "avx512dq", "avx512bw", "avx512vl", "avx512_vnni"}
    required = {"baseline": set(), "avx2": avx2, "avx512": avx512}
    assert fp.instruction_sets() == [name for name in required if required[name] <= flags]


@pytest.mark.skipif(len(fp.instruction_sets()) < 2, reason="needs AVX2")
def test_forcing_a_set_changes_the_kernels_that_run(instruction_set):
    # SSE2 has no fused multiply-add, so it rounds differently from every other set.
    projection = fp.OrthoProjection(200, 50, method="haar")
    X = np.random.default_rng(0).standard_normal((20, 200), np.float32)
    actual = projection.transform(X)
    fp.set_instruction_set("baseline")
    baseline = projection.transform(X)
    np.testing.assert_allclose(actual, baseline, atol=1e-5)
    assert np.array_equal(actual, baseline) == (instruction_set == "baseline")


def test_an_unknown_set_is_rejected_with_the_choices():
    with pytest.raises(ValueError, match=fp.instruction_sets()[0]):
        fp.set_instruction_set("mmx")
