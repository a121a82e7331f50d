"""A saved reference: a NumPy .npz archive of plain arrays, with a format version."""

import zipfile
from dataclasses import asdict, fields
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpucorrect._version import __version__
from gpucorrect.errors import InputError
from gpucorrect.io.atomic import REFERENCE, atomic_path
from gpucorrect.methods.mapping.frozen import Counts, Frozen, Scale
from gpucorrect.methods.mapping.labels import Voters

REFERENCE_FORMAT = 2
PARTS: dict[str, Any] = {"scale": Scale, "counts": Counts}
"""Those of `Frozen` that format 1 lacks."""
ARRAYS = [field.name for field in fields(Frozen) if field.name not in PARTS]


class Contents(NamedTuple):
    genes: Any
    """Names, as a NumPy array of text."""
    frozen: Frozen
    labels: Any
    """Names of the voters' codes; empty without voters."""
    voters: Voters | None


def write_reference(path: str | PathLike[str], contents: Contents) -> None:
    arrays: dict[str, Any] = {
        "gpucorrect_reference_format": REFERENCE_FORMAT,
        "written_by": __version__,
        "genes": contents.genes,
        "labels": contents.labels,
        **{name: getattr(contents.frozen, name) for name in ARRAYS},
        **{f"voter_{name}": array for name, array in (asdict(contents.voters) if contents.voters else {}).items()},
    }
    for name in PARTS:
        if (part := getattr(contents.frozen, name)) is not None:
            arrays |= {f"{name}_{field}": value for field, value in part._asdict().items()}
    # Given a name, NumPy would add ".npz" to it.
    with atomic_path(Path(path), REFERENCE) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def read_reference(path: str | PathLike[str]) -> Contents:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            found = int(archive["gpucorrect_reference_format"])
            if found > REFERENCE_FORMAT:
                raise InputError(
                    f"{path} is a reference of format {found}, from gpucorrect {archive['written_by']}. "
                    f"This version reads up to format {REFERENCE_FORMAT}: upgrade gpucorrect."
                )
            arrays: list[Any] = [archive[name] for name in ARRAYS]
            frozen = Frozen(*arrays, **_parts(archive))
            labels = archive["labels"]
            voters = Voters(*(archive[f"voter_{field.name}"] for field in fields(Voters))) if len(labels) else None
            return Contents(archive["genes"], frozen, labels, voters)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a saved reference, or is damaged: {error}.") from error


def _parts(archive: Any) -> dict[str, Any]:
    return {
        name: kind(*(archive[f"{name}_{field}"][()] for field in kind._fields))
        for name, kind in PARTS.items()
        if f"{name}_{kind._fields[0]}" in archive
    }
