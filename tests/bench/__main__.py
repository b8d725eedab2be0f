import importlib
import pkgutil
import sys
from pathlib import Path

modules = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)]) if found.name != "__main__"]
if unknown := set(sys.argv[1:]) - set(modules):
    sys.exit(f"There is no benchmark {unknown.pop()!r}.")
for name in sys.argv[1:] or modules:
    if main := getattr(importlib.import_module(f"{__package__}.{name}"), "main", None):
        print(f"\n== {name}", flush=True)
        main()
