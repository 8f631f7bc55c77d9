"""`medprep merge`."""

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console

EXAMPLES = """
    medprep convert train_images --out prepared --shard 0/2
    medprep convert train_images --out prepared --shard 1/2
    medprep merge train_images --out prepared
"""


@command(unit="file")
def merge(
    console: Console,
    src: options.Source,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    prune: options.Prune = False,
) -> None:
    """Write a sharded run's manifest, or name the shards it lacks."""
    console.conclude(medprep.merge(**console.arguments))
