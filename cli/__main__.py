"""`python -m perdure.cli`, for whoever knows the interpreter and not where the `perdure` command was put."""

from . import main

main()
