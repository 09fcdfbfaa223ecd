"""Finds the indexed images that a query's local features show."""

from featpress.image_index.index import ImageIndex
from featpress.image_index.verification import ImageMatch

__all__ = ["ImageIndex", "ImageMatch"]
