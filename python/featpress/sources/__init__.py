"""Sources of an archive: one module per format."""
