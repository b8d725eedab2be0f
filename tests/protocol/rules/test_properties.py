"""The rules against bash itself, and against any text."""

import shlex
import subprocess
from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.rules import patterns
from tests.rig import need
from tests.rig.records import call

from .test_judgement import judged

# fmt: off
FORMS = [
    "{}; good", "good && {}", "good | {}", "good\n{}", "({})", "{{ {}\n}}", "good $( {})", 'good "$( {})"', "good `{}`",
    "good <( {}); wait $!", "a=$( {})", "good ${{a:-$( {})}}", "good ${{a:-`{}`}}", "good ${{PWD#$( {})}}",
    "good ${{PWD/$( {})/b}}", "good <<E\n $( {})\nE", "good <<E\n`{}`\nE", "good <<'E'\n{}\nE", "good <<-E\n\tE\n{}",
    "good <<< $( {})", "if good; then {}\nfi", "for a in b; do {}\ndone", "case a in a) {}\n;; esac", "good # {}",
    "good '{}'", "good \\\n{}", "good \\\\\n{}", "good a#b; {}", "good $(( $( {}) + 1 ))", "[[ a =~ $( {}) ]]",
    "[[ a == `{}` ]]", "time {}", "! {}", "env A=1 {}", "timeout 9 {}", "f() {{ {}\n}}; f", "good $\"$( {})\"",
    "good <<'E' <<F 2>&1 | good\nE\n$( {})\nF", "good '<<E'\n{}\nE", "good <<E; {}\nE", "sh <<'E'\n{}\nE",
    "good >/dev/null {}", "good &\n{}", "good ${{a[$( {})]}}", "good \"${{a:-'$( {})'}}\"", "a=(b $( {}))",
]
QUOTED = ["eval {}", "bash -c {}", "trap {} EXIT", "sh <<< {}", "echo {} | sh", "good {}"]
SPELLINGS = ["bad", "bad a", "'bad'", 'b"a"d', "\\bad", "b\\\nad", "$'bad'", ">/dev/null bad", "good"]
# fmt: on


def command_of(random):
    command = random.choice(SPELLINGS)
    for _ in range(random.randint(1, 3)):
        is_quoted = random.random() < 0.15
        command = random.choice(QUOTED if is_quoted else FORMS).format(shlex.quote(command) if is_quoted else command)
    return command


@pytest.mark.parametrize("seed", range(4))
def test_whatever_bash_runs_is_caught_by_its_deny_rule_and_covered_by_no_other_allow_rule(seed, tmp_path):
    for name in "good", "bad":
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name} >&9\n")
        (tmp_path / name).chmod(0o755)
    random, runs, allowed = Random(seed), 0, 0
    for command in (command_of(random) for _ in range(150)):
        argv = [need("bash"), "-c", 'exec 9>&1 >/dev/null 2>&1; exec bash -c -- "$0"', command]
        environment = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        ran = subprocess.run(argv, env=environment, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        is_allowed = judged(command, allow=["run good *", "run test *", "run wait *", "run f"]).action == "allow"
        if b"bad" in ran.stdout:
            assert judged(command, deny=["run bad *"]).action == "deny" and not is_allowed, command
        runs += b"bad" in ran.stdout
        allowed += is_allowed
    assert runs > 30 and allowed > 5


SHELL_TEXT = st.lists(st.sampled_from([*"ab \n\t'\"\\`$(){}[]<>|&;#*?=~/-é\0\r", "sh -c", "env ", "<<E\n", "cd "])).map(
    "".join
)


@given(SHELL_TEXT | st.text())
def test_any_command_is_judged_and_the_rules_that_it_is_offered_allow_it(command):
    if offered := judged(command).offered:
        assert judged(command, allow=offered).action == "allow"
        assert judged(command, deny=offered).action == "deny"


@given(st.sampled_from(["run ", "write_file ", "a__b ", ""]), SHELL_TEXT, SHELL_TEXT)
def test_any_text_is_a_rule_or_is_refused_and_what_it_covers_it_also_catches(tool, pattern, command):
    with suppress(ValueError):
        patterns.check(tool + pattern)
    if judged(command, allow=[tool + pattern]).action == "allow":
        assert judged(command, deny=[tool + pattern]).action == "deny"


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=4), st.text("ab*"))
def test_a_rule_of_quoted_words_covers_those_words_and_no_more(words, more):
    rule = " ".join(["run", "program", *map(patterns.literal, words)])
    command = " ".join(["program", *("'" + word.replace("'", "'\"'\"'") + "'" for word in words)])
    assert judged(command, allow=[rule]).action == "allow"
    assert judged(f"{command} {shlex.quote(more)}", allow=[rule]).action == "mode"


@given(st.lists(st.sampled_from([*"/[]%?#@:.\\ é", "%09", "%2F", "%00", "..", "//"])).map("".join))
def test_any_url_is_judged_or_refused_and_the_rule_that_it_is_offered_allows_it(rest):
    made = call("fetch", url=f"https://example.com{rest}")
    with suppress(PerdureError):
        assert judged(made, allow=judged(made).offered).action == "allow"
