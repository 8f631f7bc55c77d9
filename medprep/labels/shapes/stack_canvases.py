"""The converted stacks as canvases: where each of their slices lies."""

from collections.abc import Sequence

import numpy as np

from medprep.imaging.stack_geometry import SourceFrame, StackGeometry
from medprep.labels.shapes.canvas import Canvas
from medprep.labels.shapes.layered import SAME_PLANE


def source_canvases(geometry: StackGeometry) -> list[Canvas]:
    """Return a canvas for each source frame, also for those that were left out."""
    frames, grids = geometry.frames, [frame.grid for frame in geometry.frames]
    return [
        Canvas((frame.rows, frame.columns), None, grid, grid, index, gap)
        for index, (frame, grid, gap) in enumerate(zip(frames, grids, _gaps(frames), strict=True))
    ]


def slice_canvases(geometry: StackGeometry, sources: Sequence[Canvas]) -> list[Canvas]:
    """Return a canvas for each converted slice, as it was before `--orient` exchanged any axes."""
    canvases = []
    for one in geometry.unturned or geometry.slices:
        index, grid = one.nearest or 0, one.grid
        canvas = sources[index]._replace(placement=one.placement, grid=grid)
        if grid and canvas.source_grid and (later := sources[index + 1 : index + 2]):
            origins = [c.source_grid.affine[:3, 3] for c in (canvas, *later) if c.source_grid]
            distances = np.abs(grid.to_index(origins)[:, 0])
            # Halfway between two sources the later counts, as in the resampler, and not rounding.
            if 0 < distances[-1] < distances[0] * 1.001:
                canvas = canvas._replace(source_grid=later[0].source_grid)
        canvases.append(canvas)
    return canvases


def _gaps(frames: Sequence[SourceFrame]) -> list[float | None]:
    """Return how far each frame is from the nearer of its neighbours, along its own normal."""
    if len(frames) < 2 or not all(frame.position and frame.orientation for frame in frames):
        return [None] * len(frames)
    cosines = np.array([frame.orientation for frame in frames])
    normals = np.cross(cosines[:, :3], cosines[:, 3:])
    steps = np.diff([frame.position or () for frame in frames], axis=0)
    gaps = np.full((2, len(frames)), np.inf)
    gaps[0, 1:], gaps[1, :-1] = (np.abs((steps * n).sum(1)) for n in (normals[1:], normals[:-1]))
    gaps[gaps < SAME_PLANE / 100] = np.inf
    return [gap if gap < np.inf else None for gap in gaps.min(axis=0).tolist()]
