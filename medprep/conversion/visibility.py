"""Whether another machine sees this run's input and output."""

from medprep.conversion.request import Request


def what_is_unseen(request: Request) -> str:
    """Run on that machine. Blank if it sees both."""
    remedy = "Mount it at the same path on every worker, or use object storage."
    if not request.tree.is_visible():
        return f"cannot see the input. {remedy}"
    if not request.destination.owns("manifest.csv"):
        return f"cannot see the output {request.destination.locate('')}. {remedy}"
    return ""
