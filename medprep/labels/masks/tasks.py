"""Divides the targets into tasks: one for each file of a single image, and one for each stack."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from medprep.converted import Converted
from medprep.errors import UsageError
from medprep.file_formats import FORMATS
from medprep.imaging.stack_geometry import StackGeometry
from medprep.labels.mask_files import MOST_LABEL, VOLUME_FORMAT
from medprep.labels.mask_table import label_values
from medprep.labels.masks.draw import Style
from medprep.labels.masks.file_names import file_names, is_inside
from medprep.labels.masks.file_writer import MaskWork, Shapes
from medprep.labels.masks.targets import Target, Targets
from medprep.labels.options import MasksOptions
from medprep.labels.shapes.flat import RunText
from medprep.store.records import Failure, fingerprint
from medprep.store.tasks import Task

_DRAWING_VERSION = 1  # raise it when the same labels and settings give another file


@dataclass(slots=True)
class MaskUnit:
    """A task, and the targets that it is for: one image, or all that lie on one stack."""

    targets: Sequence[Target]
    task: Task[MaskWork]


def choose_style(classes: list[str], options: MasksOptions) -> Style:
    """Return the style. Classes that `--class` gave have their values by its order."""
    layout, format = options.layout, options.format
    if layout == "channels" and FORMATS[format].picture_bits and len(classes) > 3:
        raise UsageError(
            f"A PNG has three channels, and there are {len(classes)} classes. "
            "Give --format npy or h5, or another --layout."
        )
    if layout == "labels" and len(classes) > MOST_LABEL:
        raise UsageError(f"--layout labels holds {MOST_LABEL:,} classes. Check --class-column.")
    numbers: Sequence[int] = range(len(classes))
    if layout == "labels":
        numbers = range(1, len(classes) + 1) if options.classes else label_values(classes)
    return Style(layout, format, options.skip_empty, dict(zip(classes, numbers, strict=True)))


def settings_digest(style: Style, targets: Targets, threshold: float | None) -> str:
    """Return the digest of what all tasks share. For a table it is the one that 0.1 stored."""
    reading = (targets.dialect.counting, targets.dialect.is_coco) if targets.dialect else threshold
    values = tuple(style.numbers.values()) if style.layout == "labels" else ()
    return fingerprint(
        [_DRAWING_VERSION, reading, style.layout, style.format, style.skip_empty, values]
    )


def plan_units(targets: Targets, style: Style, manifest: Converted | None) -> list[MaskUnit]:
    """Return the units in the order of their targets. One that is known to fail is among them."""
    folders = {name: safe and f"{safe}/" for name, safe in file_names(targets.classes).items()}
    whole = {t.stack for t in targets.all if t.stack and not (t.problem or t.placement)}
    by_stack, units = defaultdict[str, list[Target]](list), list[MaskUnit]()
    for target in targets.all:
        is_in_stack = target.stack and (style.format == VOLUME_FORMAT or target.stack in whole)
        if is_in_stack and not target.problem:
            by_stack[target.stack].append(target)
        else:
            units += _image_units(target, targets.classes, style, folders)
    if not by_stack or manifest is None:
        return _set_failures_apart(units)
    names = {
        (row.source, row.frame): row.name for row in manifest.frames() if row.stack in by_stack
    }
    stacks = [
        _stack_unit(own, manifest.geometry(stack), names, targets.classes, style, folders)
        for stack, own in sorted(by_stack.items())
    ]
    return _set_failures_apart([*stacks, *units])


def _image_units(
    target: Target, order: list[str], style: Style, folders: dict[str, str]
) -> Iterator[MaskUnit]:
    classes = _in_order([target], order)
    for group in [classes] if style.shares_files else [[name] for name in classes] or [[]]:
        folder = "" if style.shares_files or not group else folders.get(group[0], "")
        work = MaskWork(
            group, _shapes(target, group), [folder], [target.name], target.size, target.placement
        )
        file_name = work.file_name(style.format, 0, 0)
        cells = [[_text(shape) for shape in own] for own in work.shapes]
        numbers = [] if group == order or not style.shares_files else [style.numbers, group]
        inputs = fingerprint([file_name, work.size, work.placement, cells, *numbers])
        names = [f"masks/{file_name}"] if target.name and group else []
        yield MaskUnit(
            [target], Task(file_name, names, inputs, work, _known_failure([target], group))
        )


def _stack_unit(
    targets: Sequence[Target],
    geometry: StackGeometry,
    image_names: dict[tuple[str, int], str],
    order: list[str],
    style: Style,
    folders: dict[str, str],
) -> MaskUnit:
    classes = _in_order(targets, order)
    places = {(frame.source, frame.frame): index for index, frame in enumerate(geometry.frames)}
    whole = next((target for target in targets if not target.source), Target(""))
    images = [target for target in targets if target.source]
    work = MaskWork(
        classes,
        _shapes(whole, classes),
        [""] if style.shares_files else [folders.get(name, "") for name in classes],
        [geometry.stack] if style.format == VOLUME_FORMAT else _slice_names(geometry, image_names),
        stack=msgspec.msgpack.encode(geometry),
        by_frame={places[t.source, int(t.frame or 0)]: _shapes(t, classes) for t in images},
    )
    failure = _known_failure(targets, classes)
    if not all(map(is_inside, work.names)):
        failure = Failure("bad-name", "its path in the manifest leads out of the folder")
    folders_used = range(len(work.folders) if classes else 0)
    names = [name for place in folders_used for name in work.file_names(style.format, place)]
    inputs = fingerprint([work, style.numbers if style.shares_files else None])
    return MaskUnit(targets, Task(f"stack:{geometry.stack}", names, inputs, work, failure))


def _slice_names(geometry: StackGeometry, image_names: dict[tuple[str, int], str]) -> list[str]:
    """Return the images' own names, or numbers where several slices come from one source."""
    frames = [geometry.frames[one.nearest] for one in geometry.slices if one.nearest is not None]
    names = [image_names.get((frame.source, frame.frame), "") for frame in frames]
    if len(set(names) - {""}) == len(geometry.slices):
        return names
    return [f"{geometry.stack}/{index:04}" for index in range(len(geometry.slices))]


def _in_order(targets: Sequence[Target], order: list[str]) -> list[str]:
    """Return the targets' classes. Runs without a class make a last one, without a name."""
    own = {name for target in targets for name in target.by_class}
    if len(own) == len(order) and own.issuperset(order):
        return order
    return [name for name in order if name in own] + sorted(own.difference(order))


def _shapes(target: Target, classes: Sequence[str]) -> Shapes:
    return [[annotation.shape for annotation in target.by_class.get(name, ())] for name in classes]


def _text(shape: object) -> object:
    """Return what stands for a shape in a fingerprint. The dialect is among the settings."""
    return shape.text if isinstance(shape, RunText) else shape or ""


def _known_failure(targets: Sequence[Target], classes: Sequence[str]) -> Failure | None:
    for target in targets:
        if target.problem:
            return Failure(target.problem.reason, target.problem.message)
        for name in classes:
            for annotation in target.by_class.get(name, ()):
                if annotation.problem:
                    return Failure(annotation.problem.reason, annotation.problem.message)
    return None if classes else Failure("no-structure", "")


def _set_failures_apart(units: list[MaskUnit]) -> list[MaskUnit]:
    """Return the units, with an id of its own for each failing one, such as a duplicate's."""
    taken = {unit.task.id for unit in units if not unit.task.failure}
    for number, task in enumerate(unit.task for unit in units):
        if task.failure and (task.id in taken or not task.names):
            task.id, task.names = f"failed:{number}", []
        taken.add(task.id)
    return units
