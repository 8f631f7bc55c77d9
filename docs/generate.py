"""Writes reference.md from the command line's own help, and from the codes in the source."""

from pathlib import Path

from typer.main import get_command

from medprep.cli.app import COMMANDS, build_app
from medprep.labels import MASK_NOTES, MASK_REASONS
from medprep.notes import NOTES, REASONS
from medprep.training import EXPORT_NOTES, EXPORT_REASONS

REFERENCE = Path(__file__).with_name("reference.md")


def reference() -> str:
    group = get_command(build_app())
    lines = [
        "# Reference",
        "",
        "`make docs` writes this page. Shell completion: `medprep --install-completion`.",
    ]
    for name in COMMANDS:
        command = group.commands[name]
        context = command.context_class(command, info_name=f"medprep {name}", terminal_width=100)
        lines += ["", f"## {name}", "", "```text", command.get_help(context), "```"]
    for title, codes in (
        ("Reasons", REASONS),
        ("Notes", NOTES),
        ("Reasons of masks, rle and boxes", MASK_REASONS),
        ("Notes of masks and boxes", MASK_NOTES),
        ("Reasons of export", EXPORT_REASONS),
        ("Notes of export", EXPORT_NOTES),
    ):
        lines += ["", f"## {title}", "", "| Code | Meaning | What to do |", "|---|---|---|"]
        lines += [
            f"| `{code}` | {meaning} | {remedy} |" for code, (meaning, remedy) in codes.items()
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference(), "utf-8")
