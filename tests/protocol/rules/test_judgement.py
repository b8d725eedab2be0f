"""What a rule catches and what it covers."""

import pytest

from perdure.protocol.rules import patterns
from perdure.protocol.rules.judgement import judge
from perdure.protocol.rules.parts import Place
from perdure.protocol.settings import Settings, Tools
from tests.rig.records import call

PLACE = Place("/work", "/home/ada")


def judged(made, **rules):
    made = call(command=made) if isinstance(made, str) else made
    return judge(made, PLACE, Settings(tools=Tools(**{name: tuple(some) for name, some in rules.items()})), {})


# fmt: off
PUSHES = [
    "git push", "git  push origin main", "/usr/bin/git push", "'git' \"pu\"sh", "\\git pu\\sh", "gi\\\nt push",
    "true && git push", "false || git push", "true; git push &", "echo | git push", "true\n\\git push", "! git push",
    "(git push)", "{ git push; }", "if true; then git push; fi", "for a in b; do git push; done", "f() { git push; }",
    "case a in a) git push;; esac", "echo $(git push)", "echo `true` `git push`", 'echo "a $(git push)"',
    "echo `echo \\`git push\\``", "cat <(git push)", "a=$(git push)", "echo ${a:-$(git push)}", "echo ${a#$(git push)}",
    "echo ${a:-`git push`}", "cat <<EOF\n  $(git push)\nEOF", "cat <<EOF\n`git push`\nEOF", "[[ $(git push) ]]",
    "cat <<EOF && git push\nEOF", "echo > $(git push)", "git >log push", "true && git 2>&1 push", "A=1 git push",
    "timeout -s KILL 5 git push", "env -u A B=1 git push", "nice -n 5 nohup git push", "time { git push; }",
    "sudo -u ada git push", "command git push", "exec git push", "xargs -n1 git push", "watch -n 5 'git push'",
    "find . -exec git push \\;", "bash -euo pipefail -c 'git push'", "sh -lc \"cd a && git push\"", "eval git push",
    "bash <<'EOF'\ngit push\nEOF", "sh <<< 'git push'", "trap 'git push' EXIT", "env -S 'git push'",
    "flock lock -c 'git push'", "uv run --with a git push", "git -C app --no-pager push", '"$BIN/git" push',
    "cat <<A <<B; git push\nA\nB", "cat <<E\nEE\n'\n$(git push)'\nE", "echo '<<E'\ngit push\nE",
    "bash -c \"cd $PWD && git push\"", "time (git push)", "sh <<E\ncd $a; git push\nE",
    "git push\n(", "coproc git push", "uv -q run --env-file a git push",
    "# a \\\ngit push",
]
UNCLEAR = [
    "$git push", "git $what", "git -C a $what", "$(echo git) push", "{git,push}", "gi? push",
    "$'\\x67it' push", "echo git push | sh",
    'eval "$a"', 'bash -c "$a"', "source <(echo git push)", "echo ${a@P}", "xargs git",
    "cat <<'E' \"\nE\n\"; git push\nE", "echo 'a", "echo a\rb",
    "echo " + "a" * 300_000, "true;" * 1001, "env " * 20 + "ls",
    "a=$ git push", "find " + "-exec find " * 1000,
]
OTHERS = [
    "git pull", "git pushy", "echo git push", "git commit -m push", "git stash push", "echo '$(git push)'",
    "ls # git push", "cat <<'EOF'\n$(git push)\nEOF", "command -v git push", 'git -C "$a" status', "git add $files",
    "git commit -m \"$(cat <<'EOF'\nBefore `git push`\nEOF\n)\"", '"$VENV/bin/python" a.py', "bash script.sh",
    "echo \"\\$(git push)\"", "[ -f a ] && . .venv/bin/activate", "timeout 5 echo git push", "",
    "python3 - <<'EOF' 2>&1 | tail -5\nEOFError\ngit push\nEOF", "cat > a <<'E'; echo done\nx\nE", "time (a; b)",
    "cat > a <<'A' && cat > b <<B\nx\nA\n$y $(date)\nB", 'bash -c "cd $PWD && make"', 'trap "rm -f $t" EXIT',
    "find . -exec sh -c 'echo {}' \\;",
    "cat <<E\nRUN a \\\n  b\nE", "a &&\\\nb", "sed '1i\\\na' b", "a;# b",
    "cat <<E\n\n  $(date)\n\n${a}\nE", "echo $((1 <<2))\n2", "cat <<'E'\n" + "a" * 500_000 + "\nE",
]
# fmt: on


@pytest.mark.parametrize("command", PUSHES)
def test_a_deny_rule_finds_its_command_in_any_part(command):
    judgement = judged(command, deny=["run git push *"], allow=["run"])
    assert (judgement.action, judgement.decisive.rule, judgement.decisive.doubt) == ("deny", "run git push *", "")


@pytest.mark.parametrize("command", UNCLEAR, ids=lambda command: command[:30])
@pytest.mark.parametrize("action", ["deny", "ask"])
def test_a_rule_holds_in_case_where_the_command_cannot_be_made_out(command, action):
    judgement = judged(command, **{action: ["run git push *"]}, allow=["run"])
    assert judgement.action == action and judgement.decisive.doubt


@pytest.mark.parametrize("command", OTHERS, ids=lambda command: command[:30])
def test_a_deny_rule_leaves_other_commands_alone(command):
    assert judged(command, deny=["run git push *"]).action == "mode"


@pytest.mark.parametrize(
    ("rule", "command", "is_caught"),
    [
        ("run rm -rf *", "rm -fr a", True),
        ("run rm -rf *", "rm a -r -v -f", True),
        ("run rm -rf *", "rm -r a", False),
        ("run git push --force *", "git push origin main --force", True),
        ("run git push --force*", "git push origin --force-with-lease", True),
        ("run git push --force *", "git push origin main", False),
        ("run git push", "git push origin", False),
        ("run *DROP TABLE*", "psql -c 'DROP TABLE a'", True),
        ("run cat *.env", "cat a ./.env", True),
        ("run sudo *", "sudo ls", True),
        ("run timeout *", "timeout 5 ls", True),
        ("run", "", True),
        ("r*", "ls", True),
        ("write_file *.env", "echo a >> app/.env", True),
        ("write_file /etc/*", "cd /etc; echo a > hosts", True),
        ("write_file ~/.bashrc", "echo a > /home/ada/.bashrc", True),
        ("write_file", "ls 2>&1 > /dev/null", False),
        ("write_file b/c", "echo > c; cd b; echo > c", True),
        ("write_file f/*", "cd a; cd b; cd c; cd d; cd e; cd -P /work/f; echo > g", True),
        ("run git push *main*", "git push origin HEAD:main dev", True),
        ("run git push * main", 'git push origin "$(git branch --show-current)"', True),
        ("run cat *.env", "cat $a", False),
        ("run find * -delete", "find . -maxdepth 2 -type f -ls", False),
        ("run git commit -n *", 'git commit -m"done"', False),
        ("write_file **/*.lock", "echo > uv.lock", True),
        ("read_file $HOME/.ssh/", "cat < ~/.ssh/id", True),
        ("read_file .env", "wc < .env", True),
    ],
)
def test_a_deny_rule_is_read_widely(rule, command, is_caught):
    assert (judged(command, deny=[rule]).action == "deny") == is_caught


@pytest.mark.parametrize(
    ("command", "is_allowed"),
    [
        ("make", True),
        ("make a $b 2>&1 | tail -5 > /dev/null", True),
        ("cd /work/app && CI=1 timeout 60 make < input", True),
        ("for a in b c; do make $a; done", True),
        ("bash -c 'make a'", True),
        ("make > out/log", True),
        ("npm run test:unit -- -x", True),
        ("set -euo pipefail; [ -f a ] && make || true", True),
        ("make <<'E'\n$(rm a)\nE", True),
        ('bash -c "make $a"', False),
        ("makes", False),
        ("./make", False),
        ("/tmp/timeout 5 make", False),
        ("make; rm a", False),
        ("make $(rm a)", False),
        ("make > Makefile", False),
        ("make > out/../Makefile", False),
        ("make > out/$a", False),
        ("cd app; make > out/log", False),
        ("make < /etc/passwd", False),
        ("cd /etc && make", False),
        ("cd && make", False),
        ("PATH=. make", False),
        ("export LD_PRELOAD=a.so; make", False),
        ("env -C / make", False),
        ("https_proxy=a make", False),
        ("for PATH in .; do make; done", False),
        ("a='b[$(rm c)]'; make $((a))", False),
        ("time -o Makefile make", False),
        ("sudo make", False),
        ("xargs make", False),
        ("bash -l -c make", False),
        ("make (", False),
        ("npm run $a", False),
        ("'npm run' test", False),
        ("cd app", False),
    ],
)
def test_an_allow_rule_is_read_narrowly_and_must_cover_every_part(command, is_allowed):
    rules = ["run make *", "run tail *", "run npm run test*", "write_file out/*"]
    assert judged(command, allow=rules).action == ("allow" if is_allowed else "mode")


@pytest.mark.parametrize(("command", "action"), [("cd /; A=1 rm a > b", "allow"), ("$a", "mode"), ("ls (", "mode")])
def test_a_rule_for_the_whole_tool_allows_all_that_can_be_made_out(command, action):
    assert judged(command, allow=["run"]).action == action


@pytest.mark.parametrize(
    ("rule", "made", "catches", "covers"),
    [
        ("write_file *.env", call("write_file", path=".env", content=""), True, True),
        ("write_file *.env", call("edit_file", path="/work/a/.env", old="a", new=""), True, True),
        ("write_file *.env", call("write_file", path="/etc/a.env", content=""), True, False),
        ("write_file .env", call("write_file", path="a/.env", content=""), True, False),
        ("write_file ./src/*", call("write_file", path="src/a/b", content=""), True, True),
        ("write_file src/*", call("write_file", path="src/../.git/config", content=""), False, False),
        ("write_file /work/src/*", call("write_file", path="src/a", content=""), True, True),
        ("write_file /*", call("write_file", path="a", content=""), True, True),
        ("write_file my notes.txt", call("write_file", path="my notes.txt", content=""), True, True),
        ("write_file [id].tsx", call("write_file", path="[id].tsx", content=""), True, True),
        ("write_file secrets/", call("write_file", path="secrets/key", content=""), True, True),
        ("read_file ~/.ssh/*", call("read_file", path="/home/ada/.ssh/key"), True, True),
        ("read_file", call("edit_file", path="a", old="a", new=""), True, False),
        ("edit_file", call("write_file", path="a", content=""), False, False),
        ("run xterm *", call("launch_app", command="xterm"), True, True),
        ("run make", call(command="make", cwd="/etc"), True, False),
        ("fetch https://example.com/*", call("fetch", url="https://example.com/a?b"), True, True),
        ("fetch https://example.com/*", call("fetch", url="HTTPS://Example.com:443"), True, True),
        ("fetch https://example.com/*", call("fetch", url="https://example.com.example.org/"), False, False),
        ("fetch */a/*", call("fetch", url="https://example.com/%61/b%2F..%2F..%2Fc/%09/["), True, True),
        ("fetch */a/*", call("fetch", url="https://example.com/a/../b"), False, False),
        ("tracker__*", call("tracker__close", id=1), True, True),
        ("tracker__*", call("other__close", id=1), False, False),
        ("tracker__close *urgent*", call("tracker__close", label="urgent"), True, True),
        ("*", call("remember", text="a"), True, True),
    ],
)
def test_a_rule_for_another_tool_is_about_its_path_its_url_or_its_arguments(rule, made, catches, covers):
    assert (judged(made, deny=[rule]).action == "deny", judged(made, allow=[rule]).action == "allow") == (
        catches,
        covers,
    )


@pytest.mark.parametrize(
    ("made", "rules"),
    [
        ("cd app && git push origin main | tail -1", ["run git push *", "run tail *"]),
        ("npm run build -- -w", ["run npm run build *"]),
        ("python3 -m pytest -x", ["run python3 -m pytest *"]),
        ("uv run python a.py", ["run uv run python a.py", "run python a.py"]),
        ("rm -r 'a b' *.pyc", ["run rm -r 'a b' '*.pyc'"]),
        ("git -c a=b push", ["run git -c a=b push"]),
        ("echo a > b", ["run echo *", "write_file b"]),
        ("git branch", ["run git branch"]),
        ("true", ["run true *"]),
        ("python3 - <<'E'\nprint(1)\nE", []),
        ("rm $a", []),
        ("ls (", []),
        (call("edit_file", path="/work/it's", old="a", new=""), ["write_file 'it'\\''s'"]),
        (call("fetch", url="https://example.com/a"), ["fetch https://example.com/*"]),
        (call("tracker__close", id=1), ["tracker__close"]),
    ],
)
def test_always_stores_narrow_rules_that_allow_the_call(made, rules):
    assert judged(made).offered == rules
    assert (judged(made, allow=rules).action == "allow") == bool(rules)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("", "name of a tool"),
        ("git push *", "neither a built-in tool"),
        ("Bash(git push:*)", "name of a tool"),
        ("run git push:*", "' *'"),
        ("run echo 'a", "quote"),
        ("write_file *.{pem,key}", "rule of its own"),
        ("fetch example.com", "whole URLs"),
        ("fetch https://example.com", "whole URLs"),
        ("run curl * | sh", "judged alone"),
        ("run " + "a" * 1000, "over 1000"),
    ],
)
def test_a_rule_that_could_never_match_is_refused(rule, cause):
    with pytest.raises(ValueError, match=cause.replace("*", r"\*")):
        patterns.check(rule)
