"""The `featpress` command. Each subcommand is the `command` of the module named after it."""

import importlib
import pkgutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

import click

import featpress


class _Commands(click.Group):
    """Imports a subcommand only when it runs, and prints errors and warnings as one line."""

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        command.name = cmd_name
        return command

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _unwind_on_termination(), warnings.catch_warnings():
                warnings.showwarning = lambda text, *_: print(f"Warning: {text}", file=sys.stderr)
                return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(" ".join(error.format_message().split())) from error
        except BrokenPipeError:
            raise  # click ends quietly, as `featpress info x | head` should.
        except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
            raise click.ClickException(_describe(error)) from error


@contextmanager
def _unwind_on_termination() -> Iterator[None]:
    """Let SIGTERM and SIGHUP run the clean-up of partial files before they end the process."""
    received: list[int] = []

    def raise_exit(signal_number: int, _frame: object) -> None:
        if not received:  # A second signal must not interrupt the clean-up.
            received.append(signal_number)
            raise SystemExit(128 + signal_number)

    # Keep an inherited disposition, such as nohup's. Only the main thread can set a handler.
    handled = [
        signal_number
        for signal_number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(signal_number) == signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    try:
        for signal_number in handled:
            signal.signal(signal_number, raise_exit)
        yield
    finally:
        for signal_number in handled:
            signal.signal(signal_number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).splitlines()) or type(error).__name__


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(featpress.__version__, prog_name="featpress")
def main() -> None:
    """Compress feature vectors, descriptors and feature stores."""
