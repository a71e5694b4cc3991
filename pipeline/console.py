"""The console that commands and stages print tables on."""

import os
import sys

from rich.console import Console


def plain_console(descriptor: int | None = None) -> Console:
    """Prints users' text as it is, and wraps no path."""
    file = None
    if descriptor is not None:
        file = os.fdopen(descriptor, "w", encoding=sys.stdout.encoding, errors="backslashreplace", closefd=False)
    console = Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200
    return console
