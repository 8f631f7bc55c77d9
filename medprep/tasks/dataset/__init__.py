"""`medprep.Dataset`: converted images, with their labels and masks, for a training loop."""

from medprep.tasks.dataset.dataset import Dataset

__all__ = ["Dataset"]
