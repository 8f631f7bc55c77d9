"""Input trees: folders, zip archives and buckets."""
