"""Folds from arrays: labels and groups become a table of counts, which is split evenly."""
