"""The list of commands, and the options that stand before one."""

from __future__ import annotations

from importlib.metadata import version
from typing import Annotated

import typer

from netfold.cli import batch, bench, build, convert, demo, inspect, quantize, run, serve, verify
from netfold.cli.options import with_option_groups

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"netfold {version('netfold')}")
        raise typer.Exit


@app.callback()
def netfold(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of a failure.")] = False,
) -> None:
    """Compile trained networks to native code, run them and check them. Start with `netfold demo`."""


for command in (
    demo.demo,
    run.run,
    inspect.inspect,
    bench.bench,
    verify.verify,
    convert.convert,
    quantize.quantize,
    build.build,
):
    app.command()(with_option_groups(command))
app.command(cls=batch.BatchCommand)(with_option_groups(batch.batch))
app.command()(with_option_groups(serve.serve))
