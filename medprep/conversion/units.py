"""In the parent: cuts the stacks into units of work, and runs those that are due."""

from collections.abc import Iterator, Sequence

from medprep.conversion.catalogue import Catalogue, Series
from medprep.conversion.jobs import StackJob, StackWork, Unit
from medprep.conversion.reading import Answer
from medprep.conversion.session import Boxes, Session
from medprep.conversion.state import STACK
from medprep.errors import UsageError
from medprep.imaging.placement import union
from medprep.imaging.stacks import Stack
from medprep.records import StackRecord, decode_record, decode_stack, encode
from medprep.sources.tree import Source
from medprep.store.destination import digest


def convert_stacks(session: Session, sources: Sequence[Source], boxes: Boxes) -> None:
    """`sources` have had their headers read."""
    by_name = {source.name: source for source in sources}
    catalogue = Catalogue(session.sources, session.state.get)
    _refuse_nine_channels(session, sources)

    def due() -> Iterator[Unit]:
        for series in catalogue:
            for stacks in _sharing_files(series.stacks):
                if unit := _unit_if_due(session, series, stacks, by_name, boxes):
                    yield unit
        session.count_unchanged(list(by_name.values()))  # those in no stack

    def starting(batch: Sequence[Unit]) -> None:
        files = [work.source.name for unit in batch for work in unit.files]
        session.begin(files + [STACK + stack.name for unit in batch for stack in unit.stacks])

    session.begin_pass(len(sources))
    for unit, answer in session.engine.map(StackJob(session.request), due(), starting):
        for work, record in zip(unit.files, answer.records, strict=True):
            session.accept(work.source.name, Answer(record))
            session.notice_writes(work.previous, record, decode_record)
        for stack, record in zip(unit.stacks, answer.stacks, strict=True):
            session.state.journal.put(STACK + stack.name, record)
            session.notice_writes(stack.previous, record, decode_stack)
        session.advance(len(unit.files))


def _sharing_files(stacks: list[Stack]) -> list[list[Stack]]:
    """A multi-frame file can be in several stacks. It has one record, so one worker gets them."""
    groups: list[list[Stack]] = []
    group_of: dict[str, list[Stack]] = {}
    for stack in stacks:
        groups.append(group := [stack])
        for member in stack.members:
            if (other := group_of.setdefault(member.source, group)) is not group:
                group += other
                group_of.update({m.source: group for moved in other for m in moved.members})
                other.clear()
    return [group for group in groups if group]


def _unit_if_due(
    session: Session, series: Series, stacks: list[Stack], unseen: dict[str, Source], boxes: Boxes
) -> Unit | None:
    request, state = session.request, session.state
    names = list(dict.fromkeys(member.source for stack in stacks for member in stack.members))
    sources = [unseen.pop(name) for name in names]
    places = {name: place for place, name in enumerate(names)}
    files, is_due = [], False
    for source in sources:
        record, own_boxes = state.trusted(source.name), boxes.get(source.name, ())
        if cause := state.why_due(source, record, request.made(own_boxes)):
            session.note_cause(source, cause)
            is_due = True
        files.append(session.work(source, record, own_boxes))
    works = []
    for stack in stacks:
        members = [(places[member.source], member.frame) for member in stack.members]
        # Slices that share a file or each other's channels must share their geometry too.
        crop = union(boxes[m.source][m.frame] for m in stack.members if m.source in boxes)
        inputs = [(names[place], frame, sources[place].stamp) for place, frame in members]
        made = digest(f"{request.asked}{inputs}{crop}{series.incomplete}".encode())
        before = state.trusted_stack(stack.name)
        holds = before and before.made == made and state.all_hold(before.outputs)
        if not is_due and not holds:
            session.note_cause(sources[0], _why_stack_is_due(before, made))
            is_due = True
        previous = encode(before) if before else None
        works.append(StackWork(stack.name, members, crop, series.incomplete, made, previous))
    if not is_due:
        session.count_unchanged(sources)
    return Unit(files, works) if is_due else None


def _why_stack_is_due(before: StackRecord | None, made: str) -> str:
    if before is None:
        return "new"
    if not before.made:
        return "a run was interrupted"
    return "an output is missing or failed `verify`" if before.made == made else "its stack changed"


def _refuse_nine_channels(session: Session, sources: Sequence[Source]) -> None:
    recipe = session.request.recipe
    if (
        recipe.window == ("auto",)
        and len(recipe.neighbours) > 1
        and {"jpg", "png"} & {*recipe.format}
    ):
        records = (session.state.get(source.name) for source in sources)
        if any(r and r.status == "ok" and r.image and r.image.modality == "CT" for r in records):
            raise UsageError(
                "On CT, --window auto is three channels for each neighbour, which do not fit in "
                "jpg or png. Give one window, such as -w brain, or use -f npy or -f h5."
            )
