"""`data-server`. Each command imports what it needs when it runs, so that `status` starts quickly."""

import functools
import importlib
import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from graphfeed_common.address import ADDRESS_VARIABLE, Address
from graphfeed_common.keeping import parse_duration
from graphfeed_common.lease import INSIDE_SERVER_VARIABLE
from graphfeed_common.load_request import LoadRequest, Source, cache_folder, split_lists
from graphfeed_protos.errors import GraphFeedError, UsageError
from graphfeed_protos.text import printable, printable_lines

Command = Callable[..., None]
_LISTS = {
    "preprocess": ("FILE.py:FUNCTION", "Call this on each sample. None drops the sample."),
    "drop": ("FIELD", "Leave out a field."),
    "rename": ("OLD=NEW", "Rename a field."),
    "rule": (
        "FIELD=RULE",
        "Batch a field by concat, index[:NODES], index:edges, stack, pad[:VALUE], list or category.",
    ),
    "dtype": ("FIELD=TYPE", "A field's type in a batch, such as float64."),
    "fill": ("FIELD=VALUE", "For samples that lack the field. Batches gain FIELD_present."),
}
_SWITCHES = {
    "skip_bad": "Leave out bad samples, and count them.",
    "trust": "Let a pickle run its own code, if it cannot be read without.",
    "parts": "Serve each entry of a source as a dataset, even if the whole could be read as one.",
    "single": "A dict or .npz of arrays is one graph, and not columns of samples.",
    "samples_only": "Hold the data as it was saved, for graphfeed.load, and make no batches.",
}
_SERVING = {
    "socket-mode": ("MODE", "The sockets' permissions, in octal.  [default: 600]"),
    "metrics": ("HOST:PORT", "Serve Prometheus metrics there."),
    "max-streams": ("N", "Streams open at once.  [default: 256]"),
    "max-ring-memory": ("SIZE", "Memory for all streams' batches.  [default: 32G]"),
    "max-request-size": ("SIZE", "A request with its indices and weights.  [default: 512M]"),
}
_address = click.option(
    "--address",
    metavar="PATH",
    help=f"The server's socket.  [default: ${ADDRESS_VARIABLE}, or a private one]",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _loads(command: Command) -> Command:
    """Adds the load options, and hands them on with the sources as one `request`."""

    @functools.wraps(command)
    def with_request(sources: tuple[str, ...] | str, arg: tuple[str, ...], mmap: bool = False, **others: Any) -> None:
        parsed = tuple(map(Source.parse, [sources] if isinstance(sources, str) else sources))
        lists: dict[str, Any] = {name: split_lists(others.pop(name)) for name in _LISTS}
        switches = {name: others.pop(name) for name in _SWITCHES}
        sooner = {"workers": others.pop("workers"), "cache": cache_folder(others.pop("cache"))}
        sooner |= {"keep": parse_duration(others.pop("keep", None))}
        command(request=LoadRequest(parsed, **lists, **switches, **sooner, arg=arg, mmap=mmap), **others)

    options = [
        click.option(f"--{name}", multiple=True, metavar=form, help=text) for name, (form, text) in _LISTS.items()
    ]
    arg_help = "For a Python source's function or class. VALUE is JSON, or else text."
    options += [click.option("--arg", multiple=True, metavar="KEY=VALUE", help=arg_help)]
    options += [
        click.option(f"--{name.replace('_', '-')}", is_flag=True, help=text) for name, text in _SWITCHES.items()
    ]
    workers_help = "Run --preprocess, a Dataset's __getitem__ or a glob's text files in N processes."
    cache_help = "Keep the load as a pack, and use that while nothing has changed.  [default FOLDER: ~/.cache]"
    options += [
        click.option("--workers", type=int, default=0, metavar="N", help=workers_help),
        click.option("--cache", is_flag=False, flag_value="", metavar="[FOLDER]", help=cache_help),
    ]
    return functools.reduce(lambda inner, option: option(inner), reversed(options), with_request)


def _serves(command: Command) -> Command:
    options = [_address, click.option("--mmap", is_flag=True, help="Leave a pack on disk, and map it.")]
    options += [click.option(f"--{name}", metavar=form, help=text) for name, (form, text) in _SERVING.items()]
    return functools.reduce(lambda inner, option: option(inner), reversed(options), command)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # it quotes arguments, which a shell's glob makes from file names
            if (message := error.format_message()) != printable(message):
                raise click.UsageError(printable(message), error.ctx) from None
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="graphfeed")
def cli() -> None:
    """Hold a dataset once, and serve collated batches to every rank.

    A SOURCE is a file, a quoted glob, a dataset's folder or a pack, or FILE.py:NAME or module:NAME.
    Load options repeat or take comma lists, and NAME/ in front limits one to a dataset.
    """


@cli.command()
@click.argument("sources", nargs=-1, required=True, metavar="[NAME=]SOURCE...")
@click.option("--lease", hidden=True)
@_serves
@_loads
def serve(request: LoadRequest, address: str | None, lease: str | None, **flags: str | None) -> None:
    """Load and serve until SIGTERM."""
    # A source's forked workers never use gRPC, and its fork handlers would disturb the live server.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    # First, or its import runs at the edge of CPython's frame stack, where each call maps memory: 0.25 s in all.
    importlib.import_module("numba")
    from ..memory import parse_size
    from ..service.streams import Limits
    from .serve import Serving

    mode, streams = flags["socket_mode"] or "600", flags["max_streams"] or str(Limits.streams)
    if not re.fullmatch(r"(0o?)?[67][0-7]{2}", mode):
        raise UsageError(f"--socket-mode {mode}: write it in octal, from 600 to 777, such as 660.")
    if not streams.isdecimal() or not int(streams):
        raise UsageError(f"--max-streams {streams}: write a whole number of at least 1.")
    ring_bytes = parse_size(flags["max_ring_memory"] or str(Limits.ring_bytes))
    request_bytes = parse_size(flags["max_request_size"] or str(Limits.request_bytes))
    limits = Limits(int(streams), ring_bytes, request_bytes)
    Serving(request, Address.resolve(address), limits, int(mode, 8), flags["metrics"], lease).run()


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


@cli.command(cls=_RunCommand)
@click.argument("sources", nargs=-1, required=True, metavar="[NAME=]SOURCE... -- COMMAND...")
@click.option("--keep", metavar="DURATION", help="The server stays that long after its last user: 90s, 30m, 8h.")
@_serves
@_loads
def run(request: LoadRequest, address: str | None, **flags: str | None) -> None:
    """Serve while COMMAND runs, and exit with its code."""
    from .run import run_command

    command = click.get_current_context().meta["command"]
    if not command:
        raise UsageError(
            "There is no command to run. Put it after --, as in: data-server run data.pt -- python train.py"
        )
    where = Address.resolve(address) if address or os.environ.get(ADDRESS_VARIABLE) else None
    passed_on = [f"--{name.replace('_', '-')}={value}" for name, value in sorted(flags.items()) if value]
    sys.exit(run_command(request, where, passed_on, command))


@cli.command()
@click.argument("sources", metavar="SOURCE")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Read only the first N samples.")
@_json
@_loads
def inspect(request: LoadRequest, limit: int | None, as_json: bool) -> None:
    """Show each field's rule, the reason for it, its shape in a batch, and the RAM needed."""
    from .inspect import inspect_source

    inspect_source(request, limit, as_json)


@cli.command()
@click.argument("sources", metavar="SOURCE")
@click.argument("folder", type=click.Path(path_type=Path))
@_loads
def pack(request: LoadRequest, folder: Path) -> None:
    """Save the store in FOLDER, so that later starts take seconds."""
    from .pack import pack_source

    pack_source(request, folder)


@cli.command()
@_address
@_json
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=0,
    metavar="SECONDS",
    help="Wait this long for it to be ready.",
)
@click.option("--all", "lists_all", is_flag=True, help="List all your servers.")
def status(address: str | None, as_json: bool, wait: float, lists_all: bool) -> None:
    """Show datasets, RAM, load progress and streams. Exit 0 only when ready."""
    if lists_all:
        from .servers import show_servers

        return show_servers(as_json)
    from .status import show_status

    sys.exit(0 if show_status(Address.resolve(address), as_json, wait) else 1)


@cli.command()
@_address
def stop(address: str | None) -> None:
    """End the server at the address, or else the one that --keep has left."""
    from .servers import stop_server

    stop_server(address)


@cli.command()
@click.argument("folder", default="")
@click.option("--clear", is_flag=True, help="Remove its entries.")
@_json
def cache(folder: str, clear: bool, as_json: bool) -> None:
    """List what --cache has kept, in FOLDER or in the default one."""
    from .cache import clear_cache, list_cache

    clear_cache(cache_folder(folder)) if clear else list_cache(cache_folder(folder), as_json)


def main() -> None:
    if sys.argv[1:2] != ["run"]:
        os.environ[INSIDE_SERVER_VARIABLE] = "1"
    try:
        cli(prog_name="data-server")
    except GraphFeedError as error:
        sys.exit(str(error))
    except Exception:
        sys.exit(printable_lines(traceback.format_exc().rstrip()))
