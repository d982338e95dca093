from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from schedsampler.cli import options
from schedsampler.cli.importing import importing


def evaluate(
    samples: Annotated[Path, Argument(help="A folder, or a .zip, .npz or .npy file.")],
    reference: Annotated[Path, Argument(help="The same, for the images that the samples should resemble.")],
    functional: options.Functionals = None,
    paired: Annotated[bool, Option("--paired", help="Image i of each set comes from the same noise.")] = False,
    fid_kid: Annotated[bool, Option("--fid-kid", help="Add FID and KID on each functional's features.")] = False,
    size: Annotated[int | None, Option(min=1, help="Cut every image to a central square of this side.")] = None,
    value_range: Annotated[tuple[float, float] | None, Option(help="Black and white, for ambiguous arrays.")] = None,
    reference_range: Annotated[
        tuple[float, float] | None, Option(help="The same for the reference, if it differs.")
    ] = None,
    layout: Annotated[str | None, Option(help="channels_first or channels_last, for ambiguous arrays.")] = None,
    batch_size: options.BatchSize = None,
    cache: Annotated[bool, Option(help="Keep features on disk, by the files' content.")] = True,
    json: Annotated[Path | None, Option(dir_okay=False, help="Also write the result to this file.")] = None,
) -> None:
    """Score one set of images against another, with 95% intervals."""
    with importing():
        from schedsampler.evaluation.evaluate import evaluate
        from schedsampler.evaluation.functionals import DEFAULT
        from schedsampler.files import write_json
        from schedsampler.processes import Team
        from schedsampler.report.tables import show_evaluation

    result = evaluate(
        samples,
        reference,
        functional or DEFAULT,
        paired=paired,
        fid_kid=fid_kid,
        size=size,
        value_range=value_range,
        reference_range=reference_range,
        layout=layout,
        batch_size=batch_size,
        cache=cache,
        progress=True,
        distributed=True,
    )
    if Team(distributed=True).leads:
        show_evaluation(result)
        if json:
            write_json(json, result.to_json())
