import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import featpress as fp
from samples import sift_like, squared_error

EXAMPLE = Path(__file__).resolve().parent.parent / "cpp" / "examples"


@pytest.mark.unsanitized
def test_a_cpp_program_links_a_moved_copy_and_python_reads_its_output(in_tmp_path):
    prefix = Path(shutil.copytree(Path(fp.get_cmake_dir()).parents[2], "moved")).absolute()
    subprocess.run(
        ["cmake", "-GNinja", "-S", EXAMPLE, "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"],
        check=True,
    )
    subprocess.run(["cmake", "--build", "build"], check=True)
    assert str(prefix) in Path("build/build.ninja").read_text()
    rows = sift_like(2000)
    codec = fp.DescriptorCodec.fit(rows)
    codec.save("model.fpm")
    fp.io.write_vectors("rows.u8bin", rows)
    subprocess.run(["build/example", "model.fpm", "rows.u8bin", "."], check=True)

    sketch = fp.HistogramSketch.from_bytes(Path("sketch.bin").read_bytes())
    counts = np.bincount(rows.ravel(), minlength=256)
    np.testing.assert_allclose(sketch.value(), fp.OrthoProjection(256, 40, 7).matrix() @ counts)
    assert Path("fitted.fpm").read_bytes() == codec.to_bytes()
    assert (
        squared_error(codec.decode(Path("blob.bin").read_bytes()), rows)
        < 0.05 * rows.var(axis=0).sum()
    )
    assert fp.Index.load("rows.fpi").search(rows[:5], 1)[1].ravel().tolist() == [0, 1, 2, 3, 4]
    query = fp.DescriptorCodec.pretrained("opencv-sift-1").unpack_query(
        Path("query.fpq").read_bytes()
    )
    assert len(query) > 50 and np.linalg.norm(query.xy[0]) <= 2
