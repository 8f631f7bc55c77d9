"""A model's masks, as `rle` and `seg` take them: a folder of files, or a `masks.csv`."""
