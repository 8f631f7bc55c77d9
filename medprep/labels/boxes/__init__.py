"""Boxes and points: from source pixels onto converted images, and back."""

from medprep.labels.boxes.command import boxes

__all__ = ["boxes"]
