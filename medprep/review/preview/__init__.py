"""`medprep preview`: a contact sheet, on which a wrong window or a transposed mask shows."""

from medprep.review.preview.making import preview

__all__ = ["preview"]
