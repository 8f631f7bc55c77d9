"""Commands, progress and summaries: everything that knows of a terminal."""
