"""Boxes and points: from source pixels onto converted images, and back."""
