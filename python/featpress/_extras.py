"""Optional libraries."""

import importlib
from types import ModuleType

_DISTRIBUTIONS = {
    "cv2": "opencv-python-headless",
    "dask": "'dask[array]'",
    "ml_dtypes": "ml-dtypes",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}


def require(module: str) -> ModuleType:
    """Import an optional library, or say what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"this needs {package}: pip install {_DISTRIBUTIONS.get(package, package)}",
            name=package,
        ) from error
