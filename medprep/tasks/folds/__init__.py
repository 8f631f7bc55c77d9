"""`medprep folds`: cross-validation folds that keep patients whole and labels even."""

from medprep.tasks.folds.making import Folds, folds, measure_folds

__all__ = ["Folds", "folds", "measure_folds"]
