"""Intensity, geometry and stacks: arrays in and out, and no files."""
