"""Writes docs/commands.md from the commands' own help."""

import argparse
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from tensorwire._cli import COMMANDS

PAGE = Path(__file__).parents[1] / "docs/commands.md"
INTRODUCTION = """<!-- Written by scripts/document_commands.py. -->
# Commands

Every flag of `tensorwire`, as `tensorwire COMMAND --help` lists them."""


def row(action: argparse.Action) -> str:
    choices = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else None
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
    form = f"{', '.join(action.option_strings)} {value}".strip()
    meaning = (action.help or "") % vars(action)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{form}`", meaning)) + " |"


def section(name: str, summary: str) -> Iterator[str]:
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"tensorwire._cli.{name}").add_arguments(parser)
    yield f"## {name}"
    yield f"{summary[0].upper()}{summary[1:]}."
    # argparse has no public way to list its arguments. The first two groups are its own.
    positionals, options, *named = parser._action_groups
    groups = [(None, positionals._group_actions + options._group_actions)]
    for title, actions in groups + [(group.title, group._group_actions) for group in named]:
        if rows := [row(action) for action in actions if action.help != argparse.SUPPRESS]:
            heading = f"{title[0].upper()}{title[1:]}" if title else "Argument"
            yield "\n".join([f"| {heading} | Meaning |", "|---|---|", *rows])


def page() -> str:
    return "\n\n".join([INTRODUCTION, *(part for item in COMMANDS.items() for part in section(*item))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
