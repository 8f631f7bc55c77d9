"""A table's boxes and points, moved row by row. `boxes` and `patches` share this."""
