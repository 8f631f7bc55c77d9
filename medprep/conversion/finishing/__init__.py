"""What a run leaves beside its images: the recipe, the manifest, and no leftovers."""
