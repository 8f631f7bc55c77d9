"""Which stack or image a label file means. `masks` and `scan` both ask `linker.py`."""
