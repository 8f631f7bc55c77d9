"""In the workers: from a source's bytes to its files and its record."""
