"""Each directory depends only on those listed before it."""

import ast
import importlib.util
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CPP_SOURCES = ROOT / "cpp" / "src"
CPP_HEADERS = ROOT / "cpp" / "include"
PACKAGE = ROOT / "python" / "featpress"

CPP_LAYERS = [
    "base",
    "kernels",
    "support",
    "linalg",
    "projection",
    "neighbors",
    "features",
    "transforms",
    "mixture",
    "codec",
    "index",
    "query",
    "archive",
]
# "" stands for every module that is not named here.
PYTHON_LAYERS = [[""], ["io"], ["archive"], ["sources"], ["pipeline"], ["cli", "dask", "sklearn"]]


def find_includes(path):
    return re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)


def get_cpp_layer(include_path):
    """A public header is in its source file's layer, or else in the last one that it includes."""
    directory, _, name = include_path.partition("/")
    if directory != "featpress":
        return CPP_LAYERS.index(directory)
    for source in CPP_SOURCES.rglob(Path(name).with_suffix(".cpp").name):
        if include_path in find_includes(source):
            return CPP_LAYERS.index(source.relative_to(CPP_SOURCES).parts[0])
    return max(map(get_cpp_layer, find_includes(CPP_HEADERS / include_path)), default=0)


def test_cpp_includes_follow_the_layers():
    violations = [
        f"{path.relative_to(base)} includes {included}"
        for base in (CPP_SOURCES, CPP_HEADERS)
        for path in base.rglob("*.[ch]pp")
        for included in find_includes(path)
        if get_cpp_layer(included) > get_cpp_layer(path.relative_to(base).as_posix())
    ]
    assert not violations, "\n".join(violations)


def get_python_layer(module_name):
    if module_name in ("featpress", "featpress.__init__", "featpress.__main__"):
        return len(PYTHON_LAYERS) - 1  # The package exports every layer.
    name = module_name.split(".")[1]
    return next((index for index, names in enumerate(PYTHON_LAYERS) if name in names), 0)


def find_imports(path, package):
    """Yield the modules that a file imports, also inside functions and for type checking."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                is_module = alias.name == "__version__" or any(PACKAGE.glob(f"{alias.name}*"))
                yield f"{module}.{alias.name}" if is_module else module


def test_python_imports_follow_the_layers():
    violations = []
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        violations += [
            f"{module} imports {imported}"
            for imported in find_imports(path, module.rpartition(".")[0])
            if imported.partition(".")[0] == "featpress"
            and get_python_layer(imported) > get_python_layer(module)
        ]
    assert not violations, "\n".join(violations)
