"""How the commands describe an archive."""

import click

from featpress.archive.info import ArchiveInfo
from featpress.cli._common import echo_table, format_size


def echo_archive(info: ArchiveInfo) -> None:
    """Print what is inside, where the bytes went, and the measured error."""
    images = f" in {info.images:,} images" if info.images else ""
    name = click.format_filename(info.source_name) or "an array"
    coded = f"{info.rows:,} rows of {info.columns} {info.dtype}" if info.rows else "no coded rows"
    click.echo(f"{name} ({info.format}): {coded}{images}")

    parts = {"descriptor codes": info.code_bytes, "model": info.model_bytes}
    parts |= {f"exact: {part!a}": size for part, size in info.content_bytes.items()}
    parts["directory"] = info.total_bytes - sum(parts.values())
    echo_table(
        [
            (f"  {part}", format_size(size), f"{size / info.total_bytes:.1%}")
            for part, size in parts.items()
            if size
        ]
    )
    share = f", {info.total_bytes / info.source_bytes:.1%} of" if info.source_bytes else " for"
    click.echo(
        f"Archive: {format_size(info.total_bytes)}{share} the source's "
        f"{format_size(info.source_bytes)}"
    )
    if info.is_lossless:
        rate = f": {info.bytes_per_vector:.2f} bytes per vector" if info.rows else ""
        click.echo(f"Lossless{rate}")
        return
    click.echo(f"Rate: {info.bytes_per_vector:.2f} bytes per vector, at step {info.step:.4g}")
    click.echo(
        f"Squared error: {info.squared_error:.5g} per vector, or "
        f"{format_error(info.relative_error)} of the length of its lossy values "
        f"(measured on {info.measured_rows:,} rows)"
    )
    if info.median_row_error is None or info.max_row_error is None:
        click.echo("Row error: not measured by archive version 1")
    else:
        click.echo(
            f"Row error: median {format_error(info.median_row_error)}, "
            f"worst {format_error(info.max_row_error)}"
        )
    echo_exact_values(info.exact_columns, info.exact_cells, info.exact_rows, info.exact_images)


def echo_exact_values(
    columns: list[int], cell_count: int, row_count: int = 0, image_count: int = 0
) -> None:
    """Name the values that are stored exactly in spite of a rate, if there are any."""
    parts = [f"column {column}" for column in columns]
    parts += [f"{cell_count:,} outlier cells"] * bool(cell_count)
    parts += [f"{row_count:,} rows"] * bool(row_count)
    parts += [f"the descriptors of {image_count:,} images"] * bool(image_count)
    if parts:
        click.echo(f"Stored exactly: {', '.join(parts)}")


def format_error(error: float) -> str:
    """A relative error as a percentage, with enough digits that it never rounds to zero."""
    return f"{error:.2%}" if error >= 0.001 else f"{100 * error:.2g}%"
