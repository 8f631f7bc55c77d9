"""`medprep rle`: mask files to a table of run-length encodings."""
