"""In the parent: what is due, and handing that to the workers."""
