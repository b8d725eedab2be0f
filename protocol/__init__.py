"""What Perdure's processes agree on: the wire, the session log and its fold, settings, and the Python client."""

import sys
from importlib.machinery import ModuleSpec


class _MovedModules:
    """The last finder that Python asks, so the table in `moved` is read only for a module that does not exist."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("perdure."):
            return None
        from .moved import spec_of

        return spec_of(name)


sys.meta_path.append(_MovedModules)
