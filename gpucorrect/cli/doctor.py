"""`gpucorrect doctor`."""

import click

from gpucorrect.errors import DeviceError


@click.command()
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
def doctor(device: str) -> None:
    """List what is installed, and check every stage of each backend against the CPU on a small input.

    Exits with 0 if every check passes, 1 if one fails, and 4 if --device names a GPU that cannot be used.
    """
    from gpucorrect.backends import get_backend
    from gpucorrect.doctor import check, describe, installed

    for name, version in installed().items():
        click.echo(f"{name:<20}{version}")
    backends = [get_backend("cpu")]
    try:
        backends += [] if device == "cpu" else [get_backend("cuda" if device == "auto" else device)]
    except DeviceError as error:
        if device != "auto":
            raise
        click.echo(f"\nNo usable GPU, so the CPU does the work. {error}")
    failed = []
    for backend in backends:
        click.echo(f"\n{backend.device}: {describe(backend)}")
        for stage, provider, passed, detail in check(backend):
            click.echo(f"  {'ok' if passed else 'FAILED':<8}{stage:<16}{provider:<9}{detail}")
            failed += [] if passed else [f"{stage} on {backend.device}"]
    if failed:
        raise click.ClickException(f"These checks failed: {', '.join(failed)}.")
    click.echo("\nEvery check passed.")
