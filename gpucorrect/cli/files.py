"""The options that say what a job reads and writes, as opposed to those of its method."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpucorrect.cli.session import WORDS
from gpucorrect.cli.summary import STANDARD_OUTPUT, summarized
from gpucorrect.errors import InputError
from gpucorrect.io.atomic import SUMMARY, Kind, check_apart, check_destinations, check_kind

if TYPE_CHECKING:
    from gpucorrect.io.sheet import SampleSheet
    from gpucorrect.io.tables import TableOptions


@dataclass(frozen=True)
class Files:
    arguments: tuple[Path, ...]
    samples: Path | None
    output: Path
    metadata: tuple[Path, ...]
    cells_in: str | None
    decimal: str | None
    encoding: str
    expression: str
    counts: bool
    keep_genes: tuple[str, ...]
    compress: bool
    scheduler: str | None
    summary: Path | None

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "Files":
        files = cls(**{field.name: options.pop(field.name) for field in fields(cls)})
        if not files.arguments and files.samples is None:
            raise click.UsageError("Missing INPUTS. Name the files, or a sheet that lists them with --samples.")
        if files.counts and files.expression in ("lazy", "none"):
            raise click.UsageError(
                f"--counts chooses what the layer holds, and --expression {files.expression} writes none."
            )
        return files

    @property
    def tables(self) -> "TableOptions":
        from gpucorrect.io.tables import TableOptions

        return TableOptions(self.cells_in, self.decimal, self.encoding)

    @cached_property
    def sheet(self) -> "SampleSheet | None":
        if self.samples is None:
            return None
        from gpucorrect.io.inputs import read_sheet

        return read_sheet(self.samples, self.tables)

    @cached_property
    def inputs(self) -> tuple[Path, ...]:
        return self.arguments if self.arguments or self.sheet is None else tuple(self.sheet.inputs())

    @property
    def gene_lists(self) -> list[Path]:
        return [Path(word) for word in self.keep_genes if os.path.isfile(word)]  # noqa: PTH113  (takes any length)

    def kept_genes(self) -> str | list[str] | None:
        """A single name stays a string, which may also be a column of `var`."""
        try:
            texts = [Path(word).read_text(self.encoding) if os.path.isfile(word) else word for word in self.keep_genes]  # noqa: PTH113
        except UnicodeError as error:
            raise InputError(f"--keep-genes: save the list as UTF-8, or give its --encoding. {error}") from error
        names = [name for text in texts for field in re.split(r"[,;\t\n]", text) if (name := field.strip('" \xa0'))]
        return names[0] if len(names) == 1 else names or None

    @property
    def output_may_be_an_input(self) -> bool:
        """In `-o *.h5ad`, the shell makes the first data file the output."""
        words = click.get_current_context().meta[WORDS]
        return any(
            word in ("-o", "--output") and Path(following) in self.arguments
            for word, following in zip(words, words[2:], strict=False)
        )

    @contextmanager
    def checked(
        self, command: str, *, also_reads: Sequence[Path] = (), also_writes: Sequence[tuple[Path | None, Kind]] = ()
    ) -> Iterator[dict[str, Any]]:
        """Refuse bad destinations before the slow imports, then keep the summary, whose facts the block adds to."""
        reads = [*self.arguments, self.samples, *self.metadata, *self.gene_lists, *also_reads]
        with suppress(InputError):  # it is raised again once the summary can record it
            reads += [] if self.sheet is None else self.sheet.listed_paths()
        writes = [self.output, *(path for path, _ in also_writes)]
        summary = None if self.summary == STANDARD_OUTPUT else self.summary
        check_apart([*writes, summary])
        check_destinations([summary], reads)  # a failure is written to the summary, so it is checked first
        check_kind(summary, SUMMARY)
        with summarized(self.summary, command=command, inputs=self.arguments, output=self.output) as facts:
            check_destinations(writes, reads)
            for path, kind in also_writes:
                check_kind(path, kind)
            facts |= {"inputs": self.inputs} | ({} if self.samples is None else {"samples": self.samples})
            yield facts
