"""The `tensorwire` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from .._terminal import printable as printable

COMMANDS = {
    "serve": "serve ONNX, TensorFlow and PyTorch models, repositories of them, or Python functions",
    "predict": "call a server with arrays, JSON or files",
    "describe": "ask a server for the inputs, outputs and versions of a model",
    "bench": "load a server, and report its rate and latency at each concurrency",
    "tune": "find the workers, threads and batch size with which a model serves the most",
    "inspect": "list the tensors in a model file or a saved message, or a SavedModel's signatures",
    "generate": "turn .proto files into Python modules",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="tensorwire", description="Tensors through protobuf.")
    parser.add_argument("--version", action="version", version=f"tensorwire {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in arguments[:1]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
            if hasattr(module, "respell"):
                arguments = [name, *module.respell(subparser, arguments[1:])]
    return execute(parser.parse_args(arguments))


def execute(options: argparse.Namespace) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A model's text may be more than the terminal can show.
    try:
        options.run(options)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        sys.stdout = None  # Flushing at exit would fail again.
        return 141
    except (ImportError, OSError, ValueError) as error:
        print(f"tensorwire: {printable(str(error))}", file=sys.stderr)
        return 1
    return 0
