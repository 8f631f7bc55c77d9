"""Pseudonyms, their key, and what keeps original ids out of a pseudonymised output."""
