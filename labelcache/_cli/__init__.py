"""The command line. It imports the rest only once it knows the command, so that --help is quick."""

from __future__ import annotations

import argparse
import asyncio
import logging
import os
import sys
from collections.abc import Sequence

from labelcache import __version__
from labelcache._errors import LabelCacheError


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)  # argparse takes no name after an option, as in `pods -n a web`
    if rest and (arguments.command != "get" or any(each.startswith("-") for each in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    arguments.names = [*getattr(arguments, "names", ()), *rest]
    logging.basicConfig(level=logging.CRITICAL)  # a failure is reported once, below
    try:
        if arguments.command == "demo":
            from labelcache._cli.demo import run
        else:
            from labelcache._cli.get import run
        asyncio.run(run(arguments))
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (LabelCacheError, OSError) as error:
        print(f"labelcache: {str(error).splitlines()[0]}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="labelcache", description="A label-indexed Kubernetes informer.")
    parser.add_argument("--version", action="version", version=f"labelcache {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="sync from an in-process API server and time some selectors")
    demo.add_argument("--serve", action="store_true", help="keep running, with /metrics on loopback")
    demo.add_argument("--port", type=_port, default=0, help="the port for --serve (default: any free one)")

    get = commands.add_parser("get", help="query your cluster")
    get.add_argument("resource", help="as for kubectl: pods, deploy, widgets.example.com")
    get.add_argument("names", nargs="*", metavar="name", help="only these objects")
    get.add_argument("--field-selector", help="a field selector, which the server applies")
    get.add_argument("-o", "--output", choices=["name", "json"], help="default: a table")
    get.add_argument("-w", "--watch", action="store_true", help="go on, and print each object that changes")
    get.add_argument("-l", "--selector", default="", help="a label selector")
    where = get.add_mutually_exclusive_group()
    where.add_argument("-n", "--namespace", help="default: the context's namespace")
    where.add_argument("-A", "--all-namespaces", action="store_true")
    get.add_argument("--explain", action="store_true", help="show the plan too")
    get.add_argument("--kubeconfig")
    get.add_argument("--context")
    return parser


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError("expected a port from 0 to 65535")
    return int(text)
