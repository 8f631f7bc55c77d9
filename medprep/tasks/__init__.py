"""The Python API: a module or package for each command."""
