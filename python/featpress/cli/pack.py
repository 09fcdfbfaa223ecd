"""`featpress pack`."""

from pathlib import Path

import click

from featpress._files import atomic_output
from featpress.cli import _common
from featpress.io.images import read_image, sift_features
from featpress.pipeline.models import load_model, model_files


@click.command(context_settings={"show_default": True})
@click.argument("image", type=_common.SOURCE_FILE)
@click.argument("packet", type=_common.OUTPUT, required=False)
@click.option(
    "--budget", type=click.IntRange(0), required=True, help="Maximum size of the packet, in bytes."
)
@click.option("--precision", type=float, default=2, help="Maximum error of a position, in pixels.")
@click.option("--sizes", is_flag=True, help="Send each feature's size too.")
@click.option("--angles", is_flag=True, help="Send each feature's angle too.")
@_common.sift_model_option
@_common.overwrite_option
def command(
    image: Path,
    packet: Path | None,
    budget: int,
    precision: float,
    sizes: bool,
    angles: bool,
    model: str,
    overwrite: bool,
) -> None:
    """Fit an image's most useful SIFT features into a byte budget.

    PACKET is by default the image's name plus .fpq, in the current directory.
    """
    packet = packet or Path(f"{image.name}.fpq")
    with atomic_output(
        packet, overwrite=overwrite, sources=[image, *model_files(model)]
    ) as partial:
        keypoints, descriptors = sift_features(read_image(image, eight_bit=True))
        data, rows = load_model(model).pack_query(
            keypoints,
            descriptors,
            budget,
            precision=precision,
            sizes=sizes,
            angles=angles,
            return_rows=True,
        )
        partial.write_bytes(data)
    click.echo(
        f"Wrote {click.format_filename(packet)}: {len(rows):,} of {len(keypoints):,} features in "
        f"{len(data):,} bytes"
    )
