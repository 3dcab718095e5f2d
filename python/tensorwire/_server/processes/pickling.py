"""How a handler reaches a worker process: pickled, with the user's script imported only if the pickle names it."""

import io
import os
import pickle
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from . import server_names

_MAIN_IN_WORKER = "__mp_main__"
"""As multiprocessing names it."""


class Pickled(NamedTuple):
    data: bytes
    script: str | None
    package: str | None
    servers: dict[str, int]
    """The script's."""
    argv: list[str]
    folder: str


def dumps(handler: object) -> Pickled:
    try:
        _Pickler(data := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(handler)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            f"the handler cannot be sent to a worker process: {error}. Use a function or a class from the top level of "
            "a module, and not a lambda or a nested one; let a class's constructor load what cannot be pickled"
        ) from None
    main = sys.modules["__main__"]
    script = getattr(main, "__file__", None)
    script = os.path.abspath(script) if script and os.path.isfile(script) else None
    return Pickled(data.getvalue(), script, main.__package__, server_names.in_script(), sys.argv, os.getcwd())


def loads(pickled: Pickled) -> Any:
    sys.argv[:] = pickled.argv
    os.chdir(pickled.folder)  # A restarted worker must find the same files.
    return _Unpickler(pickled).load()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return (server_names.stand_in, (server_names.send(value),)) if server_names.is_server(value) else NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: Pickled) -> None:
        super().__init__(io.BytesIO(pickled.data))
        self._pickled, self._has_script = pickled, False

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__" and not self._has_script:
            self._import_script(name)
            self._has_script = True
        import_module(module)
        try:
            return super().find_class(module, name)
        except AttributeError:
            raise TypeError(
                f"a worker process finds no {name} when it imports {module}; define it at the top level, outside "
                "`if __name__ == '__main__':`"
            ) from None

    def _import_script(self, name: str) -> None:
        if (script := self._pickled.script) is None:
            raise TypeError(
                f"a worker process cannot import {name}, which was defined in a notebook, a prompt or `python -c`; "
                "move it to a file, and import it from there"
            )
        main = sys.modules["__main__"] = sys.modules[_MAIN_IN_WORKER] = ModuleType(_MAIN_IN_WORKER)
        loader = SourceFileLoader(_MAIN_IN_WORKER, script)
        vars(main).update(__file__=script, __package__=self._pickled.package, __loader__=loader)
        exec(loader.source_to_code(loader.get_data(script), script), vars(main))
        for variable, server_id in self._pickled.servers.items():
            if not server_names.is_server(vars(main).get(variable)):
                vars(main)[variable] = server_names.stand_in(server_id)
