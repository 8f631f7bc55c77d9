"""A stack's slices, made one after another. Memory does not grow with the stack."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from medprep.errors import InputError
from medprep.imaging.body import Body, find_body, stack_box
from medprep.imaging.channels import join_channels
from medprep.imaging.frame import Array, Frame
from medprep.imaging.intensity import greys_of_value
from medprep.imaging.placement import Box
from medprep.imaging.render import Rendered, render
from medprep.imaging.sampling import Blend, Sample
from medprep.imaging.values import AIR, Histogram
from medprep.recipe import Recipe
from medprep.records import Plane

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_KEPT_BYTES = 96 << 20  # of frames that were decoded to measure the stack


class MemberError(InputError):
    """One member of the stack cannot be used."""

    def __init__(self, member: int, cause: InputError) -> None:
        super().__init__(cause.reason, cause.message)
        self.member = member


class StackRenderer:
    def __init__(
        self,
        planes: Sequence[Plane],
        load: Callable[[int], Frame],
        recipe: Recipe,
        crop: Box | None = None,
        spread: Map = map,
    ) -> None:
        """`load` decodes a member. `spread` is a `map` that may use threads."""
        self._planes, self._load, self._recipe, self._spread = planes, load, recipe, spread
        self._crop = crop
        self._histogram: Histogram | None = None
        self._kept: dict[int, Frame] = {}
        self._air: dict[int, list[int]] = {}  # by member, since each has its own window
        self._is_measured = not recipe.measures_stack

    def slices(self, samples: Sequence[Sample]) -> Iterator[Rendered]:
        """Each member is decoded once, and held only while a coming slice needs it."""
        if samples and not self._is_measured:
            self._measure()
        last_use = {member: n for n, sample in enumerate(samples) for member in sample.members}
        coming = self._spread(self._render, list(last_use))  # in order of first use
        held: dict[int, Rendered] = {}
        shape = None
        for n, sample in enumerate(samples):
            while not sample.members <= held.keys():
                member, rendered = next(coming)
                held[member] = rendered
                if rendered.array.shape != (shape := shape or rendered.array.shape):
                    odd = "it gives other channels than its stack's first slice; name the --window"
                    raise MemberError(member, InputError("unsupported", odd))
            centre = held[sample.centre.nearest]
            air = self._air.get(sample.centre.nearest, [0])
            channels = [
                _blended(blend, held) if blend else _filled(centre.array, air)
                for blend in sample.channels
            ]
            yield centre._replace(array=join_channels(channels))
            for member in sample.members:
                if last_use[member] == n:
                    del held[member]

    def _measure(self) -> None:
        recipe, bodies = self._recipe, list[Body | None]()

        def look(member: int) -> tuple[Body | None, Histogram | None]:
            frame = self._frame(member)
            if frame.stored.nbytes * (member + 1) <= _KEPT_BYTES:
                self._kept[member] = frame
            body = find_body(frame) if recipe.crop == "body" else None
            if recipe.percentiles_over == "stack" and frame.calibration:
                return body, Histogram.of(frame.stored, frame.calibration)
            return body, None

        def histograms() -> Iterator[Histogram]:
            for body, histogram in self._spread(look, range(len(self._planes))):
                bodies.append(body)
                yield from [histogram] if histogram else []

        pooled = Histogram.pooled(histograms())
        self._histogram = pooled if recipe.percentiles_over == "stack" else None
        self._crop = stack_box(bodies) if recipe.crop == "body" else self._crop
        self._is_measured = True

    def _frame(self, member: int) -> Frame:
        with suppress(KeyError):
            return self._kept.pop(member)
        try:
            return self._load(member)
        except InputError as error:
            raise MemberError(member, error) from None

    def _render(self, member: int) -> tuple[int, Rendered]:
        frame, recipe = self._frame(member), self._recipe
        # The first plane's spacing serves for all, so that rounding gives every slice one size.
        rendered = render(frame, self._planes[0], recipe, self._crop, self._histogram)
        if recipe.edge == "air" and len(recipe.neighbours) > 1:
            is_hu = frame.calibration is not None and frame.calibration.is_hu
            if is_hu:
                air = [AIR] if recipe.keeps_values else greys_of_value(AIR, frame, recipe)
                self._air[member] = air
            else:
                rendered = rendered._replace(notes=rendered.notes | {"not-hu"})
        return member, rendered


def _filled(like: Array, values: list[int]) -> Array:
    widen = min(values) < 0 and like.dtype.kind == "u"
    return np.full_like(like, values, np.int32 if widen else like.dtype)


def _blended(blend: Blend, held: dict[int, Rendered]) -> Array:
    lower, upper = held[blend.lower].array, held[blend.upper].array
    if not blend.weight:
        return lower
    dtype = np.result_type(lower, upper)
    mixed: Array = lower * np.float64(1 - blend.weight) + upper * np.float64(blend.weight)
    return (mixed if dtype.kind == "f" else np.rint(mixed)).astype(dtype)
