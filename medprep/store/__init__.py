"""Output folders and buckets, and the record of what medprep wrote there."""
