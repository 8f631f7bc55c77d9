"""What each command shows at the terminal. Each gets a console, and the call that does the work."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from medprep.cli.console import Console, describe_finding
from medprep.summary import Summary, counted

if TYPE_CHECKING:
    from medprep.splitting import Folds

Call = Callable[[], Any]

_MOST_KINDS = 6


def summary(console: Console, call: Call) -> None:
    console.conclude(call())


def convert(console: Console, call: Call) -> None:
    done = call()
    lines = [_estimate(done)] if console.is_dry_run else []
    if "shard" in console.arguments and console.is_dry_run:
        lines.append("That is for all shards together.")
    elif "shard" in console.arguments:
        lines.append("When all shards are done, `medprep merge` writes the manifest.")
    console.conclude(done, *lines)


def scan(console: Console, call: Call) -> None:
    from medprep.inputs.dicom.dictionary import syntax_name

    done = call()
    found = done.details
    syntaxes = {syntax_name(uid): count for uid, count in found["syntaxes"].items()}
    label_files = f"{_counts('Label files', found['label_files'])}. `medprep masks` reads them."
    console.conclude(
        done,
        " ".join(f"{name.title()}: {found[name]:,}." for name in ("patients", "studies", "stacks")),
        *(describe_finding(one, counted(one.count, "stack")) for one in found["stack_findings"]),
        _counts("Modalities", found["modalities"]),
        _counts("Syntaxes", syntaxes),
        _counts("Sizes", found["sizes"]),
        *([label_files] if found["label_files"] else []),
    )


def header(console: Console, call: Call) -> None:
    is_utf8 = (sys.stdout.encoding or "").lower() == "utf-8"
    lines = (
        f"  {json.dumps(k)}: {json.dumps(v, ensure_ascii=not is_utf8)}" for k, v in call().items()
    )
    print("{\n" + ",\n".join(lines) + "\n}", flush=True)


def recipes(console: Console, call: Call) -> None:
    listed = call()
    if console.as_json:
        console.print_json(listed)
    elif listed.text:
        print(listed.text, end="")
    else:
        print("Recipes (--recipe NAME):")
        for recipe, description in listed.recipes.items():
            print(f"  {recipe:14}{description}")
        print("\nWindows (-w NAME), as level:width in Hounsfield units:")
        for window, (level, width) in listed.windows.items():
            print(f"  {window:14}{level}:{width}")


def masks(console: Console, call: Call) -> None:
    if is_list := "list" in console.arguments:
        console.unit = "file"
    done = call()
    if is_list and not console.as_json:
        console.close_bar()
        _print_structures(done.details)
    console.conclude(done, *_remarks(done.details, console.is_dry_run))


def folds(console: Console, call: Call) -> None:
    result = call()
    console.say(_balance_table(result))
    console.name_outputs(result.outputs)
    console.print_json(result)


def export(console: Console, call: Call) -> None:
    if console.arguments["kind"].lower() == "nnunet":
        console.unit = "case"
    console.conclude(call())


def report(console: Console, call: Call) -> None:
    result = call()
    pressing = [concern for concern in result.concerns if concern.level != "note"]
    for concern in pressing:
        console.say(f"{concern.level}: {concern.title}")
    if not pressing:
        console.say("Nothing was found that needs attention.")
    console.name_outputs(result.outputs)
    console.print_json(result)


def _estimate(summary: Summary) -> str:
    details: dict[str, Any] = summary.details
    files = ", ".join(f"{count:,} {format}" for format, count in details["files"].items())
    free = f" ({_size(details['free_bytes'])} free)" if details["free_bytes"] else ""
    return f"Would write {files}: about {_size(details['estimated_bytes'])}{free}."


def _size(count: int) -> str:
    unit, name = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{count / unit:,.1f} {name}"


def _counts(title: str, counts: dict[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in list(counts.items())[:_MOST_KINDS]]
    rest = len(counts) - len(shown)
    return f"{title}: {', '.join(shown)}" + (f", and {rest} more" if rest else "")


def _print_structures(details: dict[str, Any]) -> None:
    print(f"{details['counted']:>8}  structure")
    for name, count in details["structures"].items():
        print(f"{count:>8,}  {name if name.isprintable() else ascii(name)}")


def _remarks(details: dict[str, Any], dry_run: bool) -> list[str]:
    lines = []
    if values := details.get("values"):
        lines.append("Values: " + ", ".join(f"{v} {name or 'mask'}" for name, v in values.items()))
    if lost := details.get("pixels_lost_to_overlap"):
        lines.append(f"Lost to overlap: {counted(lost, 'pixel')}. --layout binary keeps them.")
    if lost := details.get("pixels_lost_to_cropping"):
        lines.append(f"Lost to cropping: {counted(lost, 'source pixel')}.")
    for unit in ("contour", "voxel"):
        if lost := details.get(f"{unit}s_off_images"):
            lines.append(f"Off the images: {counted(lost, unit)}.")
    if lacking := details.get("lacking"):
        counts = (f"{name} ({count:,})" for name, count in lacking.items())
        lines.append(f"Classes that some stacks or images lack: {', '.join(counts)}.")
    if dry_run and "files_to_make" in details:
        to_make, to_remove = counted(details["files_to_make"], "file"), details["files_to_remove"]
        lines.append(f"{to_make} to make, {to_remove:,} to remove.")
    return lines


def _balance_table(result: "Folds") -> str:
    balance, held = result.balance, result.holdout
    lines = [
        ["", *(f"fold {fold}" for fold in range(result.folds)), "deviation", "bound"],
        balance.rows.cells(decimals=2),
        ["groups", *(f"{count:,}" for count in balance.groups), "", ""],
        *(label.cells(decimals=2) for label in balance.labels),
    ]
    if held:
        counts = [f"{count:,}" for count in (held.rows, held.groups, *held.labels)]
        for line, cell in zip(lines, ["holdout", *counts], strict=True):
            line.append(cell)
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    text = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in lines
    ]
    if balance.labels:
        text.append(
            f"Worst label: {balance.worst_deviation:.2%} off an even share "
            f"(no split can do better than {balance.worst_bound:.2%}). "
            f"Mean: {balance.mean_deviation:.2%} ({balance.mean_bound:.2%})."
        )
    return "\n".join(text)
