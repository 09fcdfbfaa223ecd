"""The archive's byte format, as docs/formats/archive.md describes it."""
