"""In a worker: converts a stack as a whole."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from typing import Any

from msgspec.structs import replace

from medprep.conversion.jobs import StackWork, Unit, UnitAnswer
from medprep.conversion.opening import as_failure
from medprep.conversion.request import PART, Request, volume_name
from medprep.conversion.unit_files import Shelf, UnitFile
from medprep.conversion.writing import frame_inputs
from medprep.errors import InputError
from medprep.formats.volumes import Volume, VolumeWriter, open_writer
from medprep.imaging.frame import Array
from medprep.imaging.placement import Placement
from medprep.imaging.render import Rendered, describe_slice
from medprep.imaging.sampling import Sample, output_grid, plan_samples
from medprep.imaging.stack_render import MemberError, StackRenderer
from medprep.imaging.values import CommonType
from medprep.recipe_files import recipe_toml
from medprep.records import Output, Slice, StackRecord, decode_stack, encode
from medprep.runner import pulse
from medprep.sources.tree import Source
from medprep.store.destination import digest, digest_stream

_UNEVEN = (
    "NIfTI needs evenly spaced slices, and its stack's (or those that --depth picks) are not; "
    "resample with --spacing SLICE,ROW,COLUMN, or use -f h5"
)


def convert_unit(request: Request, unit: Unit) -> UnitAnswer:
    with closing(Shelf()) as shelf:
        files = [UnitFile(request, work, n, shelf) for n, work in enumerate(unit.files, 1)]
        records = [
            decode_stack(work.previous) if work.previous else StackRecord("", [], [])
            for work in unit.stacks
        ]
        _probe([file for file in files if file.failed_before])
        # A slice that fails changes its neighbours and its volume, so they are then made anew.
        while not _attempt(request, unit, files, records):
            _probe(files)
        return UnitAnswer([file.conclude() for file in files], list(map(encode, records)))


def _probe(files: list[UnitFile]) -> None:
    for file in files:
        if not file.failure:
            file.probe()


def _attempt(
    request: Request, unit: Unit, files: list[UnitFile], records: list[StackRecord]
) -> bool:
    for file in files:
        file.slices, file.refusal = [], None
    for work, record in zip(unit.stacks, records, strict=True):
        members = [(files[n], frame) for n, frame in work.members if not files[n].failure]
        try:
            _Conversion(request, work, members, record).run()
        except MemberError as error:
            members[error.member][0].failure = error
            return False
        except Exception as error:
            for file, _ in members:
                file.failure = as_failure(error)
            if not members:
                raise
            return False
    return True


class _Widened(Exception):  # noqa: N818
    """A slice does not fit the type with which its volume was begun."""


class _Conversion:
    def __init__(
        self,
        request: Request,
        work: StackWork,
        members: list[tuple[UnitFile, int]],
        record: StackRecord,
    ) -> None:
        self._request, self._work, self._members, self._record = request, work, members, record
        self._planes = [file.image.planes[frame] for file, frame in members]
        self._samples = plan_samples(self._planes, request.recipe) if members else []
        self._incomplete = work.incomplete or len(members) < len(work.members)
        self._ids = [f"{f.work.source.name}/{n}/{f.work.source.stamp}" for f, n in members]
        self._everything = digest(f"{self._ids}{work.crop}".encode())
        self._common = CommonType()
        self._renderer = StackRenderer(
            self._planes,
            lambda member: members[member][0].decode(members[member][1]),
            request.recipe,
            work.crop,
            pulse.spread,
        )

    def run(self) -> None:
        request, record = self._request, self._record
        inputs = f"{self._work.name}{self._everything}{self._incomplete}"
        keys = {f: request.key(f, inputs) for f in request.recipe.stack_formats if self._members}
        if "h5" in keys and PART in request.formats:
            keys[PART] = keys.pop("h5")
        if "nifti" in keys and not self._fits_nifti():
            del keys["nifti"]
        for output in record.outputs:  # a stack that is no longer whole must not look as if it were
            if output.format in request.formats and output.format not in keys:
                request.destination.disk.remove(request.destination.path(output.name))
        record.outputs = [
            o
            for o in record.outputs
            if o.format not in request.formats or o.key == keys.get(o.format)
        ]
        due = {f: key for f, key in keys.items() if all(o.format != f for o in record.outputs)}
        while not self._make(due):
            pass  # again, in a wider type
        record.made = self._work.made
        record.sources = list(dict.fromkeys(file.work.source.name for file, _ in self._members))
        picked = request.recipe.depth or request.recipe.slice_spacing
        for place, sample in enumerate(self._samples):
            known = self._known(sample)
            assert known is not None
            self._centre(sample)[0].slices.append(replace(known, place=place if picked else None))

    def _fits_nifti(self) -> bool:
        grid = output_grid(self._planes, self._samples, Placement(1, 1))
        self._record.notes = () if grid.is_placed else ("no-affine",)
        if grid.is_placed and grid.slice_step() is None:
            for file, _ in self._members:
                file.refusal = InputError("uneven-spacing", _UNEVEN)
            return False
        return True

    def _make(self, volumes: dict[str, str]) -> bool:
        """Make these volumes, and every slice whose row or files do not hold."""
        samples = [sample for sample in self._samples if volumes or not self._known(sample)]
        if not samples:
            return True
        self._request.tree.fetch_ahead(self._sources_of(samples))
        slices = self._renderer.slices(samples)
        first = next(slices)
        dtype = self._type_with(first.array)
        written: list[Output] = []
        try:
            with ExitStack() as open_files:
                writers = [
                    open_files.enter_context(self._writing(format, key, first, dtype, written))
                    for format, key in volumes.items()
                ]

                def checked() -> Iterator[tuple[Sample, Rendered]]:
                    for sample, rendered in zip(samples, chain([first], slices), strict=True):
                        if writers and self._type_with(rendered.array) != dtype:
                            raise _Widened
                        yield sample, rendered

                def finish(pair: tuple[Sample, Rendered]) -> list[list[bytes]]:
                    self._write_slice(*pair)
                    return [writer.pack(pair[1].array) for writer in writers]

                for packs in pulse.spread(finish, checked()):
                    for writer, packed in zip(writers, packs, strict=True):
                        writer.append(packed)
        except _Widened:
            return False
        self._record.outputs += sorted(written, key=lambda output: output.format)
        return True

    def _write_slice(self, sample: Sample, rendered: Rendered) -> None:
        if self._known(sample):
            return
        (file, frame), inputs = self._centre(sample), self._inputs(sample)
        try:
            file.writer.write_frame(frame, inputs, file.in_file_type(rendered.array))
        except InputError as error:
            raise MemberError(sample.centre.nearest, error) from None
        file.writer.remember(describe_slice(rendered, frame, file.writer.slice_key(inputs)))

    @contextmanager
    def _writing(
        self, format: str, key: str, first: Rendered, dtype: Any, written: list[Output]
    ) -> Iterator[VolumeWriter]:
        recipe, destination = self._request.recipe, self._request.destination
        centres = [self._centre(sample) for sample in self._samples]
        settings = recipe.changed_settings("h5") | ({"crop": None} if recipe.box_table else {})
        volume = Volume(
            output_grid(self._planes, self._samples, first.placement),
            first.array.shape,
            dtype,
            [file.image.instance for file, _ in centres],
            [frame for _, frame in centres],
            {
                "recipe": recipe_toml({"format": ["h5"], **settings}),
                "incomplete": self._incomplete,
            },
        )
        name = volume_name(self._work.name, format, key)
        with destination.disk.building(destination.path(name)) as scratch:
            with closing(open_writer(format, scratch, volume)) as writer:
                yield writer
            with scratch.open("rb") as file:
                written.append(Output(name, format, 0, key, *digest_stream(file)))

    def _type_with(self, array: Array) -> Any:
        if not self._request.recipe.keeps_values or self._members[0][0].image.colour:
            return array.dtype
        self._common.include(array)
        return self._common.dtype

    def _centre(self, sample: Sample) -> tuple[UnitFile, int]:
        return self._members[sample.centre.nearest]

    def _known(self, sample: Sample) -> Slice | None:
        file, frame = self._centre(sample)
        return file.writer.known_slice(frame, self._inputs(sample))

    def _inputs(self, sample: Sample) -> str:
        """Only what this slice is made from, so that a changed file redoes only its neighbours."""
        recipe = self._request.recipe
        inputs = frame_inputs(self._centre(sample)[0].work.source, self._work.crop)
        if recipe.links_slices:
            blends = (
                b and (self._ids[b.lower], self._ids[b.upper], b.weight) for b in sample.channels
            )
            inputs += str(list(blends)) + (self._everything if recipe.measures_stack else "")
        return inputs

    def _sources_of(self, samples: Sequence[Sample]) -> list[Source]:
        needed = {member for sample in samples for member in sample.members}
        places = (
            range(len(self._members)) if self._request.recipe.measures_stack else sorted(needed)
        )
        return list(dict.fromkeys(self._members[place][0].work.source for place in places))
