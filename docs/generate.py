"""Writes reference.md from the command line's own help, and from the codes in the source."""

from pathlib import Path

from typer.main import get_command

from medprep.cli.app import COMMANDS, build_app
from medprep.codes import ALL_CODES

REFERENCE = Path(__file__).with_name("reference.md")
ABOUT_CODES = """\
A reason says why a row has no output, and a note what is worth knowing about one that has. For
training, one of three things follows from each: *nothing*; *no output*, so that there is no sample;
or *doubtful*, where there is a sample and its pixels, label or fold may be wrong. Summaries mark
the doubtful ones, and `report` lists them among its problems."""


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
    lines += ["", "## Codes", "", ABOUT_CODES]
    for codes in ALL_CODES:
        for kind, declared in (("Reasons", codes.reasons), ("Notes", codes.notes)):
            if declared:
                lines += ["", f"### {kind} of {codes.commands}", ""]
                lines += [
                    "| Code | Status | For training | Meaning | What to do |",
                    "|---" * 5 + "|",
                ]
            for name, (meaning, remedy, consequence, status) in declared.items():
                lines.append(f"| `{name}` | {status} | {consequence} | {meaning} | {remedy} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference(), "utf-8")
