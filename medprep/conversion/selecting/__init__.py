"""The first step of a run: which sources it takes, and whether it may start at all."""
