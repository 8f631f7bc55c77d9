"""`medprep masks`: from labels in any format to mask files and `masks.csv`."""
