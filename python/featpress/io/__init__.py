"""Outside file formats, one module each."""

from featpress.io.formats import open_vectors, read_vectors, write_vectors
from featpress.io.reader import VectorReader
from featpress.io.vectors import VECTOR_FORMATS, VectorFile, vector_format, vector_writer

__all__ = [
    "VECTOR_FORMATS",
    "VectorFile",
    "VectorReader",
    "open_vectors",
    "read_vectors",
    "vector_format",
    "vector_writer",
    "write_vectors",
]
