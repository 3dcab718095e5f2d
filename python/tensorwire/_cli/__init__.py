"""The `tensorwire` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__

_COMMANDS = {
    "serve": "serve ONNX models, SavedModels, repositories of them, or Python functions",
    "predict": "call a server with .npy, .npz or JSON inputs",
    "describe": "ask a server for the inputs, outputs and versions of a model",
    "inspect": "list the tensors in a model file or a saved message, or a SavedModel's signatures",
    "generate": "turn .proto files into Python modules",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="tensorwire", description="Tensors through protobuf.")
    parser.add_argument("--version", action="version", version=f"tensorwire {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in arguments[:1]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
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


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
