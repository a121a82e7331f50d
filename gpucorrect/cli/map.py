"""`gpucorrect map`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

import gpucorrect
from gpucorrect.cli.files import Files
from gpucorrect.cli.options import PATH, given, shared_options


@click.command("map")
@click.argument("reference", type=PATH)
@shared_options
@click.option("--key", default="canek", metavar="NAME", help="If REFERENCE is an atlas: the name of its correction.")
@click.option("--label-key", metavar="COLUMN", help="If REFERENCE is an atlas: its cell types, to transfer.")
def map(reference: Path, key: str, label_key: str | None, **options: Any) -> None:
    """Put the batches of INPUTS into REFERENCE, which does not move, and write them to a new file.

    REFERENCE is a file from `correct --save-reference`, or an atlas: an .h5ad or .zarr that Canek has corrected.
    One input with no batch column is one batch.
    """
    files, options = Files.take_from(options), given(options)
    with files.checked("map", also_reads=[reference]) as facts:
        from gpucorrect.cli.job import Job
        from gpucorrect.io.inputs import is_container, open_input
        from gpucorrect.progress import logger

        facts["reference"] = reference
        if reference.exists() and not is_container(reference):
            if label_key is not None:
                raise click.UsageError(
                    "A saved reference has the labels that it was saved with. Leave out --label-key."
                )
            frozen = gpucorrect.Reference.load(reference)
        else:
            frozen = gpucorrect.Reference.from_adata(open_input(reference), key=key, label_key=label_key)
        options["keep_genes"] = files.kept_genes()
        job = Job.read(files, options)
        if options.setdefault("batch_key", "batch" if "batch" in job.adata.obs else None) is None:
            logger.info("There is no obs['batch'], so all cells are one batch. --batch-key names another column.")
        facts |= job.run(partial(frozen.map, **options), options.get("key_added", "canek"))
