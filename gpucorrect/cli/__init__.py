"""The `gpucorrect` command. A subcommand's module is imported only when it runs."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from gpucorrect._version import __version__
from gpucorrect.cli.session import WORDS, session

OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
COMMANDS = {
    "correct": "Remove batch effects from one or more files.",
    "map": "Put new batches into a corrected atlas, without moving it.",
    "evaluate": "Score how well batches mix and cell types stay apart.",
    "demo": "Simulate batches, correct them, and show before and after.",
    "doctor": "List what is installed, and check each backend against the CPU.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta[WORDS] = list(ctx.args)
        with session(quiet=ctx.params["quiet"]):
            return super().invoke(ctx)


@click.group(
    "gpucorrect", cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}
)
@click.version_option(__version__, prog_name="gpucorrect")
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
def main(quiet: bool) -> None:
    """Batch correction for single-cell RNA-seq, with corrected expression for every gene."""


def run() -> None:
    """`main` as a process of its own.

    Imports make many objects that never die. Searching them for garbage would take a fifth of a short job.
    """
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    main(prog_name="gpucorrect")
