"""The options of the commands that read a source of an archive."""

import click

column_option = click.option(
    "--column",
    help="The column, tensor or dataset that holds the vectors, where there are several.",
)
dtype_option = click.option("--dtype", help="The type of a .bin or text file's values.")
numeric_option = click.option(
    "--numeric",
    is_flag=True,
    help="The values are numbers, even if they look like bit strings or ids.",
)
