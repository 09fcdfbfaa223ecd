"""The API reference is generated from the docstrings, so they must name every parameter."""

import inspect
import re
from annotationlib import Format

import featpress as fp

# docs/api.md describes `threads` once for every call.
SHARED_PARAMETERS = {"self", "cls", "threads"}


def find_public_callables(namespace, names):
    """Yield (function, docstring) for the named members of a module or class, recursively."""
    for name in names:
        member = getattr(namespace, name)
        if inspect.ismodule(member):
            yield from find_public_callables(member, member.__all__)
        elif inspect.isclass(member):
            yield member.__init__, f"{member.__doc__} {member.__init__.__doc__}"
            yield from find_public_callables(member, (n for n in dir(member) if n[0] != "_"))
        elif callable(member):
            yield member, member.__doc__ or ""


def test_every_public_parameter_is_in_its_docstring():
    missing = [
        f"{function.__module__}.{function.__qualname__}: {parameter}"
        for function, docstring in find_public_callables(fp, fp.__all__)
        if (inspect.isfunction(function) or inspect.ismethod(function))
        and function.__module__.startswith("featpress")
        for parameter in inspect.signature(function, annotation_format=Format.STRING).parameters
        if parameter not in SHARED_PARAMETERS and not re.search(rf"\b{parameter}\b", docstring)
    ]
    assert not missing, "\n".join(missing)
