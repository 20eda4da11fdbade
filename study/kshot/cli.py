"""The `kshot` command. Exit 0: all that was asked for is in the report. 1: incomplete. 2: bad input. 130: stopped."""

import io
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from kshot import api
from kshot.errors import InputError

app = typer.Typer(
    help="Hyperparameter and reproducibility studies in few-shot image classification.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Runner(StrEnum):
    ray = "ray"
    local = "local"


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A study's folder.")]


def _study_command(verb: Callable[[dict[str, Any]], None]) -> None:
    """`run` and `plan` take the same arguments."""

    @app.command(verb.__name__, help=verb.__doc__)
    def command(
        study: Annotated[str, typer.Argument(metavar="STUDY", help="A YAML file, or a name from `kshot list`.")],
        out: Annotated[
            Path | None, typer.Option(metavar="DIR", help="The study's folder. [default: runs/NAME]")
        ] = None,
        data: Annotated[Path | None, typer.Option(metavar="PATH", help="Where the data sets are.")] = None,
        set: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Change a value of the study.")] = None,
        cache: Annotated[Path | None, typer.Option(metavar="DIR", help="A stage cache for studies to share.")] = None,
        runner: Annotated[Runner, typer.Option(help="Ray Tune, or this process.")] = Runner.ray,
        workers: Annotated[int | None, typer.Option(help="Runs at a time. [default: one a GPU, or one a core]")] = None,
    ) -> None:
        from kshot.document import parse_change

        paths = {"study": study, "out": out, "data": data, "cache": cache}
        verb(paths | {"set": dict(map(parse_change, set or [])), "runner": runner.value, "workers": workers})


@contextmanager
def _on_interrupt(message: str, code: int) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print(message, file=sys.stderr)
        raise typer.Exit(code) from None


def _finish(results: Any) -> None:
    from kshot import terminal

    terminal.show_results(results)
    raise typer.Exit(0 if results.complete else 1)


@_study_command
def run(arguments: dict[str, Any]) -> None:
    """Run a study and write its report. The same command resumes it."""
    with _on_interrupt("Stopped. Finished work is kept: run the same command to resume.", 130):
        _finish(api.run(**arguments))


@_study_command
def plan(arguments: dict[str, Any]) -> None:
    """Show what would be trained, what is cached, and a time estimate."""
    from kshot import terminal

    terminal.show_plan(api.plan(**arguments))


@app.command()
def status(folder: Folder) -> None:
    """Show done, running, failed and missing work, and the best trials."""
    from kshot import terminal

    terminal.show_status(api.status(folder))


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Study folders to merge.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write. [default: the first DIR/report]")
    ] = None,
) -> None:
    """Rebuild the report from stored results. Several folders merge."""
    _finish(api.report(*folders, out=out))


@app.command()
def ui(
    folder: Folder, port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000
) -> None:
    """Serve MLflow's UI for a study, on loopback."""
    with _on_interrupt("Stopped.", 0):
        api.ui(folder, port=port)


@app.command("list")
def list_built_in() -> None:
    """List the built-in studies, search spaces, data sets and parts."""
    from kshot import terminal

    terminal.show_list(api.list())


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every locale has ±
    warnings.simplefilter("ignore", api.IncompleteStudyWarning)  # the command lists the problems itself
    try:
        app(prog_name="kshot")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
