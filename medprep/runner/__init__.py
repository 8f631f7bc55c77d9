"""Runs a job on worker processes, and contains their crashes."""
