"""Run-length encoding, in the dialects that data sets use."""
