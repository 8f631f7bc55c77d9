"""The shapes that labels have. Each can draw itself on a `Canvas`."""
