"""Runs jobs on joblib, contains their crashes and hangs, and overlaps calls that wait."""
