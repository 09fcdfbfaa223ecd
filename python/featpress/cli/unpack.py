"""`featpress unpack`."""

from pathlib import Path

import click

from featpress._files import atomic_output, prefix_format_errors
from featpress.cli import _common
from featpress.codec import DescriptorCodec
from featpress.io.npz import is_npz, npz_writer
from featpress.pipeline.models import load_model, model_files
from featpress.query import Query

_MAX_PACKET_BYTES = 1 << 23


def read_packet(path: Path, codec: DescriptorCodec) -> Query:
    """The features in the packet file `path`, which `codec` packed."""
    if path.stat().st_size > _MAX_PACKET_BYTES:
        raise ValueError(f"{path} is too large to be a packet")
    with prefix_format_errors(path):
        return codec.unpack_query(path.read_bytes())


@click.command(context_settings={"show_default": True})
@click.argument("packet", type=_common.SOURCE_FILE)
@click.argument("output", type=_common.OUTPUT, required=False)
@_common.sift_model_option
@_common.overwrite_option
def command(packet: Path, output: Path | None, model: str, overwrite: bool) -> None:
    """Write a packet's features as the arrays xy and descriptors, and any sizes and angles.

    OUTPUT is an npz file: by default the packet's name plus .npz, in the current directory.
    """
    output = output or Path(f"{packet.name}.npz")
    if not is_npz(output):
        raise ValueError(f"{output}: the name must end in .npz")
    query = read_packet(packet, load_model(model))
    sources = [packet, *model_files(model)]
    with (
        atomic_output(output, overwrite=overwrite, sources=sources) as partial,
        npz_writer(partial) as npz,
    ):
        for name, values in vars(query).items():
            if values is not None:
                npz.add(name, values)
    click.echo(f"Wrote {click.format_filename(output)}: {len(query):,} features")
