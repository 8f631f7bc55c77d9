"""`convert --dry-run`: counts files from headers, and estimates bytes by converting a sample."""

import dataclasses
import tempfile

from medprep.conversion.catalogue import Catalogue
from medprep.conversion.finishing import refuse_nothing
from medprep.conversion.housekeeping import guard_pseudonyms
from medprep.conversion.narrowing import first_images, match_boxes, spread_sample
from medprep.conversion.request import PART, Request
from medprep.conversion.run import Choices
from medprep.conversion.session import Session
from medprep.conversion.sourcing import walk
from medprep.conversion.state import State, records_in, stacks_in
from medprep.conversion.units import convert_stacks
from medprep.imaging.sampling import Sample, plan_samples
from medprep.imaging.stacks import Member
from medprep.recipe import Recipe
from medprep.records import Image
from medprep.runner.job import Engine
from medprep.store.destination import Destination
from medprep.store.disk import Disk
from medprep.store.journal import Journal
from medprep.summary import Progress, Summary

_SAMPLE = 32


def estimate(
    request: Request, choices: Choices, engine: Engine, progress: Progress | None
) -> Summary:
    real = State(Journal(request.destination, "convert"), request, choices.force)
    guard_pseudonyms(request, real.journal, choices.prune, dry_run=True)
    with tempfile.TemporaryDirectory(prefix="medprep-") as scratch:
        trial = dataclasses.replace(request, destination=Destination(Disk(scratch)))
        with Journal(trial.destination, "convert") as journal:
            session = Session(trial, State(journal, trial), engine, None, progress)
            sources = list(session.admit(walk(request, choices.src), choices.exclusions))
            if choices.limit:
                sources = first_images(session, sources, choices.limit)
            session.read_headers(sources)
            summary = session.sum_up()
            refuse_nothing(summary, choices.src)
            files, pixels = _count(session)
            names = [name for name, _ in session.sources]
            table, partial = choices.boxes, bool(choices.limit)
            boxes = match_boxes(session, table, names, partial) if table else {}
            sample = spread_sample(session, sources, _SAMPLE)
            session.sources = [(source.name, source.path) for source in sample]
            if request.recipe.needs_stacks:
                convert_stacks(session, sample, boxes)
            else:
                session.convert_files(sample, boxes)
            size = _extrapolate(session, files, pixels)
    made = (request.made(boxes.get(source.name, ())) for source in sources)
    causes = (real.why_due(s, real.trusted(s.name), m) for s, m in zip(sources, made, strict=True))
    summary.unchanged = sum(not cause for cause in causes)
    free = request.destination.disk.free_bytes()
    summary.details = {"files": files, "estimated_bytes": size, "free_bytes": free}
    return summary


def _weight(request: Request, image: Image) -> int:
    """What an image's share of the bytes goes by."""
    return len(image.planes) * (1 if request.recipe.size else image.rows * image.columns)


def _count(session: Session) -> tuple[dict[str, int], int]:
    request, recipe = session.request, session.request.recipe
    stacks = frames = sources = weight = 0
    for series in Catalogue(session.sources, session.state.get):
        for stack in series.stacks:
            members = stack.members
            if recipe.depth:
                picked = {sample.centre.nearest for sample in _samples(members, recipe)}
                members = [members[place] for place in picked]
            stacks, frames = stacks + 1, frames + len(members)
            sources += len({member.source for member in members})
        weight += sum(_weight(request, r.image) for r in series.records.values() if r.image)
    counts = dict.fromkeys(recipe.frame_formats, frames) | dict.fromkeys(
        recipe.stack_formats, stacks
    )
    counts |= {"h5": 1} if PART in request.formats else {}
    return counts | ({"json": sources} if recipe.headers else {}), weight


def _samples(members: list[Member], recipe: Recipe) -> list[Sample]:
    return plan_samples([member.plane for member in members], recipe.replace(spacing=None))


def _extrapolate(session: Session, files: dict[str, int], weight: int) -> int:
    journal = session.state.journal
    records = [record for record in records_in(journal) if record.made and record.image]
    outputs = [output for record in records for output in record.outputs]
    outputs += [output for _, stack in stacks_in(journal) for output in stack.outputs]
    headers = [output.size for output in outputs if output.format == "json"]
    pixels = sum(output.size for output in outputs if output.format != "json")
    sampled = sum(_weight(session.request, record.image) for record in records if record.image)
    header_bytes = sum(headers) * files.get("json", 0) // max(len(headers), 1)
    return pixels * weight // max(sampled, 1) + header_bytes
