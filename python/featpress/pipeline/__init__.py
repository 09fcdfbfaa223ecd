"""Whole-source operations: compress, decompress, update and evaluate."""
