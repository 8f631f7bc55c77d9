"""The ways in which data sets write their masks as runs."""

from dataclasses import dataclass, replace

from medprep.errors import UsageError, suggest


@dataclass(frozen=True)
class Dialect:
    name: str
    order: str = "column"
    """`column`: down, then right. `row`: left to right, then down."""
    base: int = 1
    """The number of the first pixel."""
    relative: bool = False
    """Whether each start counts from the end of the run before."""
    size: tuple[int, int] | None = None
    """The height and width of all of the data set's images."""
    empty: str = ""
    columns: tuple[str, ...] = ("id", "rle")
    """Of a submission."""
    per_instance: bool = False
    """Whether a submission has a row for each object."""
    ids: str = ""
    """A pattern that the data set's ids match."""
    marks: tuple[str, ...] = ()
    """Column names of which its tables have one, where the ids alone prove too little."""

    @property
    def is_coco(self) -> bool:
        return self.name.startswith("coco")

    @property
    def counting(self) -> str:
        """In words. It is a part of stored digests, so rewording it would redo every mask."""
        return (
            f"{self.order} order, {self.base}-based, {'relative' if self.relative else 'absolute'}"
        )

    @property
    def code(self) -> str:
        """For a table's cell, such as `kaggle` or `kaggle/row/0/absolute`."""
        usual = DIALECTS[self.name]
        if (self.order, self.base, self.relative) == (usual.order, usual.base, usual.relative):
            return self.name
        return f"{self.name}/{self.order}/{self.base}/{'relative' if self.relative else 'absolute'}"

    @classmethod
    def named(cls, code: str) -> "Dialect":
        """Return the dialect of a name or a `code`."""
        name, *counting = code.strip().lower().split("/")
        if name not in DIALECTS:
            raise UsageError(f"--dialect {code}: no such dialect. {suggest(name, DIALECTS)}")
        match counting:
            case []:
                return DIALECTS[name]
            case [order, "0" | "1" as base, "relative" | "absolute" as starts]:
                return DIALECTS[name].overridden(order, int(base), starts == "relative")
        raise UsageError(f"--dialect {code}: give a name, and --order, --base or --relative.")

    def overridden(self, order: str | None, base: int | None, relative: bool | None) -> "Dialect":
        """Return the dialect with each of these that is not None in place of its own."""
        if order is None and base is None and relative is None:
            return self
        if order not in (None, "row", "column"):
            raise UsageError(f"--order {order}: give row or column.")
        if base not in (None, 0, 1):
            raise UsageError(f"--base {base}: give 0 or 1.")
        changed = replace(
            self,
            order=order or self.order,
            base=self.base if base is None else base,
            relative=self.relative if relative is None else relative,
        )
        if self.is_coco and changed != self:
            raise UsageError("COCO counts in one way only: leave out --order, --base, --relative.")
        return changed


_KAGGLE = ("ImageId", "EncodedPixels")
_ALL = (
    Dialect("kaggle", columns=_KAGGLE),
    Dialect("uwmgi", "row", columns=("id", "class", "predicted"), ids=r"case\d+_day\d+_slice_\d+"),
    Dialect(
        "siim",
        base=0,
        relative=True,
        size=(1024, 1024),
        empty="-1",
        columns=_KAGGLE,
        per_instance=True,
        ids=r"1\.2\.276\.0\.7230010\.3\.1\.4\.8323329\.[\d.]+",
    ),
    Dialect(
        "severstal",
        size=(256, 1600),
        columns=("ImageId_ClassId", "EncodedPixels"),
        ids=r"[0-9a-f]{9}\.jpg",
        marks=("ImageId_ClassId", "ClassId"),
    ),
    Dialect(
        "airbus",
        size=(768, 768),
        columns=_KAGGLE,
        per_instance=True,
        ids=r"[0-9a-f]{9}\.jpg",
        marks=("EncodedPixels",),
    ),
    Dialect(
        "hubmap2021",
        columns=("id", "predicted"),
        ids=r"[0-9a-f]{9}",
        marks=("encoding", "predicted"),
    ),
    Dialect("hubmap2022", ids=r"\d+", marks=("tissue_thickness",)),
    Dialect("sennet", "row", empty="1 0", ids=r"kidney_\d\w*_\d{4}"),
    Dialect(
        "sartorius",
        "row",
        columns=("id", "predicted"),
        per_instance=True,
        ids=r"[0-9a-f]{12}",
        marks=("annotation", "predicted"),
    ),
    Dialect(
        "dsb2018", columns=_KAGGLE, per_instance=True, ids=r"[0-9a-f]{64}", marks=("EncodedPixels",)
    ),
    Dialect(
        "tgs", size=(101, 101), columns=("id", "rle_mask"), ids=r"[0-9a-f]{10}", marks=("rle_mask",)
    ),
    Dialect(
        "carvana",
        "row",
        size=(1280, 1918),
        columns=("img", "rle_mask"),
        ids=r"[0-9a-f]{12}_\d\d\.jpg",
    ),
    Dialect("chexmask", "row", ids=r".*", marks=("Left Lung",)),
    Dialect("coco", base=0, relative=True, per_instance=True),
    Dialect("coco-uncompressed", base=0, relative=True, per_instance=True),
)
DIALECTS = {dialect.name: dialect for dialect in _ALL}
