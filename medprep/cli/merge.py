from medprep.cli import options
from medprep.cli.console import open_console

EXAMPLES = """
    medprep convert train_images --out prepared --shard 0/2
    medprep convert train_images --out prepared --shard 1/2
    medprep merge train_images --out prepared
"""


def merge(
    src: options.Source,
    key_file: options.KeyFile = None,
    out: options.Out = None,
    prune: options.Prune = False,
    max_failures: options.MaxFailures = "0",
    jobs: options.Jobs = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
    version: options.Version = False,
) -> None:
    """Write a sharded run's manifest, or name the shards it lacks."""
    with open_console(quiet, verbose, as_json, max_failures) as console:
        from medprep.tasks.merge import merge as task

        console.conclude(task(src, out=out, key_file=key_file, prune=prune, dry_run=dry_run))
