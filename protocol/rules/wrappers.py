"""The programs that start another, and where among their arguments that one stands."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

UNKNOWN = "\0"  # in a word, it stands before what the shell will expand. No command can hold one itself

Words = tuple[str, ...]

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_SYSTEM_FOLDERS = ("", "/bin/", "/usr/bin/")


class Inside(NamedTuple):
    commands: tuple[Words, ...] = ()
    scripts: tuple[str, ...] = ()
    assignments: Words = ()
    is_all: bool = False  # the wrapper does nothing besides, so it needs no allow rule of its own


class _Syntax(NamedTuple):
    valued: str = ""  # the options that take the next word
    operands: int = 0  # before the command
    harmless: str | None = None  # the options with which it only starts the command; None if it always does more


_TIMEOUT = "-k -s --kill-after --signal"
_STDBUF = "-i -o -e --input --output --error"
_RUNNER = _Syntax("-n -p -w --directory --env-file --extra --from --group --name --package --project --python --with")
_WRAPPERS = {
    "builtin": _Syntax(harmless=""),
    "command": _Syntax(harmless="-p"),
    "env": _Syntax("-u -C --unset --chdir", harmless="-u --unset"),
    "exec": _Syntax("-a", harmless=""),
    "ionice": _Syntax("-c -n --class --classdata", harmless="-c -n --class --classdata"),
    "nice": _Syntax("-n --adjustment", harmless="-n --adjustment"),
    "nohup": _Syntax(harmless=""),
    "stdbuf": _Syntax(_STDBUF, harmless=_STDBUF),
    "time": _Syntax("-f -o --format --output", harmless="-p -v"),
    "timeout": _Syntax(_TIMEOUT, 1, harmless=f"{_TIMEOUT} -v --foreground --preserve-status"),
    "busybox": _Syntax(),
    "chroot": _Syntax(operands=1),
    "chrt": _Syntax(operands=1),
    "coproc": _Syntax(),
    "doas": _Syntax("-u -C"),
    "flock": _Syntax("-w -E --timeout --conflict-exit-code", 1),
    "setsid": _Syntax(),
    "strace": _Syntax("-e -o -p -s -u -E -P"),
    "sudo": _Syntax("-u -g -h -p -C -D -R -T -U --user --group --host --prompt --chdir"),
    "taskset": _Syntax(operands=1),
    "unbuffer": _Syntax(),
    "watch": _Syntax("-n --interval"),
    "xargs": _Syntax("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"),
    "xvfb-run": _Syntax("-e -f -n -p -s -w"),
    **dict.fromkeys(("npx", "uvx", "bundle exec", "npm exec", "pnpm exec", "yarn exec"), _RUNNER),
    **dict.fromkeys(("conda run", "pdm run", "pipenv run", "pipx run", "poetry run", "uv run"), _RUNNER),
}


def name_of(program: str) -> str:
    return program.rpartition("/")[2]


def unwrap(words: Words, stdin: str | None) -> Inside:
    """`stdin` is what the command reads, if that is known."""
    name = name_of(words[0])
    inside = _inside(name, words[1:], stdin)
    is_the_real_one = words[0].removesuffix(name) in _SYSTEM_FOLDERS
    return inside if is_the_real_one and UNKNOWN not in "".join(inside.scripts) else inside._replace(is_all=False)


def _inside(name: str, arguments: Words, stdin: str | None) -> Inside:
    if name in _SHELLS or name in ("source", "."):
        return _of_shell(arguments, stdin)
    if name == "eval":
        return Inside(scripts=(" ".join(arguments),), is_all=True)
    if name == "trap":
        return Inside(scripts=_split(arguments, "")[1][:1])
    if name == "find":
        return Inside(tuple(_actions_of_find(arguments)))
    if name in ("su", "runuser", "script", "flock") and (script := _after(arguments, r"-[a-z]*c|--command")):
        return Inside(scripts=script)
    if name == "env" and (script := _after(_split(arguments, "-S -u -C")[0], "-S")):
        return Inside(scripts=(" ".join(arguments[arguments.index(script[0]) :]),))
    if name in _WRAPPERS:
        return _of_wrapper(name, arguments)
    rest = _split(arguments, _RUNNER.valued)[1]
    two_words = " ".join((name, *rest[:1]))
    return _of_wrapper(two_words, rest[1:]) if two_words in _WRAPPERS else Inside()


def _of_wrapper(name: str, arguments: Words) -> Inside:
    syntax = _WRAPPERS[name]
    options, rest = _split(arguments, syntax.valued)
    before, command = (*options, *rest[: syntax.operands]), rest[syntax.operands :]
    if name == "command" and {"-v", "-V"} & set(options):
        return Inside()
    assigned = next((n for n, word in enumerate(command) if "=" not in word), len(command))
    assignments, command = command[:assigned], command[assigned:]
    if name == "watch":
        return Inside(scripts=(" ".join(command),))
    if name == "xargs" and command:
        replaced = _after(options, "-I") or ("{}",)
        command = (*(word.replace(replaced[0], UNKNOWN + replaced[0]) for word in command), f"{UNKNOWN}…")
    names = {word.partition("=")[0] if word[1] == "-" else word[:2] for word in options if re.match(r"-\D", word)}
    is_all = syntax.harmless is not None and names <= {"--", *syntax.harmless.split()}
    return Inside((command,), (), assignments, is_all and bool(command) and UNKNOWN not in "".join(before))


def _of_shell(arguments: Words, stdin: str | None) -> Inside:
    """A script in a file is a program like any other: rules see its name, and not its text."""
    options, rest = _split(arguments, "-o -O +o +O --rcfile --init-file")
    letters = "".join(option[1:] for option in options if re.fullmatch(r"-[a-zA-Z]+", option))
    is_all = set(letters) <= set("ceuxos") and not any(option.startswith("--") for option in options)
    if "c" in letters:
        return Inside(scripts=rest[:1], is_all=is_all and bool(rest))
    if {"--version", "--help"} & set(options) or "n" in letters:
        return Inside()
    if "s" in letters or not rest or rest[0] == "/dev/stdin":
        return Inside(scripts=(UNKNOWN if stdin is None else stdin,), is_all=is_all)
    return Inside(scripts=(UNKNOWN,)) if rest[0].startswith(f"{UNKNOWN}<(") else Inside()


def _actions_of_find(arguments: Words) -> Iterator[Words]:
    words = iter(arguments)
    for word in words:
        if word in _FIND_ACTIONS:
            action = takewhile(lambda one: one not in (";", "+"), words)
            yield tuple(one.replace("{}", UNKNOWN + "{}") for one in action)


def _split(arguments: Words, valued: str) -> tuple[Words, Words]:
    """The options with their values, and the rest. In `-euo pipefail`, the last letter takes the value."""
    place = 0
    while place < len(arguments) and arguments[place].startswith(("-", "+")):
        option = arguments[place]
        if option[1:].isalpha() and option[:2] not in valued.split():
            option = option[0] + option[-1]
        place += 2 if option in valued.split() else 1
        if option == "--":
            break
    return arguments[:place], arguments[place:]


def _after(words: Words, option: str) -> Words:
    """The value of an option, or nothing."""
    return next((words[n + 1 : n + 2] for n, word in enumerate(words) if re.fullmatch(option, word)), ())
