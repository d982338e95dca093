from typing import Annotated

from typer import Option


def plugins(
    check: Annotated[bool, Option("--check", help="Also import each one, and report those that fail.")] = False,
) -> None:
    """List the schedules and functionals that are installed, and where each comes from."""
    from schedsampler import registry
    from schedsampler.report.tables import show

    rows, faults = [], []
    for group in (registry.schedules, registry.functionals):
        for name, origins in group.origins().items():
            rows.append([group.kind, name, " CONFLICTS WITH ".join(origins)])
            if check:
                try:
                    group.get(name)
                except registry.PluginError as error:
                    faults.append(str(error))
    show(["kind", "name", "origin"], rows)
    if faults:
        raise registry.PluginError("\n".join(faults))
