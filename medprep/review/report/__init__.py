"""`medprep report`: one HTML page on a converted data set, led by what needs attention."""

from medprep.review.report.command import Report, report

__all__ = ["Report", "report"]
