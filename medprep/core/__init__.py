"""Pure computation: arrays and frozen values in and out, and no files."""
