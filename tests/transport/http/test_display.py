"""What the event stream gives a page to show."""

import subprocess
import sys
from contextlib import closing
from random import Random

import pytest

from perdure.protocol.session.records import Diff
from perdure.protocol.views import diffs
from perdure.protocol.views.wording import RESTARTED
from perdure.workers.transport import markdown
from tests.rig import calls, says


def outline(nodes):
    return "".join(node if isinstance(node, str) else f"{node.tag}({outline(node.children)})" for node in nodes)


def addresses(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield from [node.attributes["href"]] if node.tag == "a" else []
            yield from addresses(node.children)


def test_only_a_client_that_asks_is_sent_a_display_and_the_rest_of_each_event_is_the_same(web):
    path = web.session()
    web.model.script(says("**Yes**"))
    web.ok(f"{path}/prompt", {"content": "hi", "wait": True})
    plain = list(web.stream(f"{path}/events?until=now"))
    events = list(web.stream(f"{path}/events?until=now&display=true"))
    displays = {event.data.get("kind", event.name): event.data.pop("display") for event in events}
    assert displays["reply"] == {"text": [{"tag": "p", "children": [{"tag": "strong", "children": ["Yes"]}]}]}
    assert events == plain
    operation = web.ok("/api/openapi.json")["paths"]["/api/sessions/{session}/events"]["get"]
    assert "display" in [parameter["name"] for parameter in operation["parameters"]]


def test_a_retry_and_a_failure_are_worded_as_in_every_front_end(web):
    path = web.session()
    web.model.script(says("One", finish=None), says("Other words", finish=None))
    result = web.ok(f"{path}/prompt", {"content": "hi", "wait": True})["result"]
    events = web.stream(f"{path}/events?until=now&display=true")
    retry, restart, ending = [words for event in events if (words := event.data["display"].get("words"))]
    assert "Trying again in" in retry
    assert restart == RESTARTED
    assert ending.startswith(result["problem"]["message"])


@pytest.mark.parametrize(
    ("name", "arguments", "call", "proposal", "lines"),
    [
        ("run", {"command": "a\nb\u202e"}, ("execute", "a\\nb\\u202e"), "run a\nb\\u202e", None),
        ("write_file", {"path": "f", "content": "a\n"}, ("edit", "f"), "f", ["+a"]),
        ("write_file", {"path": "f", "content": "a\n" * 3000}, ("edit", "f"), "f", ["+a"] * 3000),
    ],
    ids=["a command", "a change", "a long change"],
)
def test_a_question_shows_all_that_it_would_allow(web, name, arguments, call, proposal, lines):
    path = web.session()
    web.model.script(calls(name, arguments))
    web.ok(f"{path}/prompt", {"content": "go"})
    with closing(web.stream(f"{path}/events?display=true")) as stream:
        *_, reply, question = stream.until(lambda event: event.data.get("kind") == "question")
        web.ok(f"{path}/cancel", {})
        stream.until(lambda event: event.name == "ended")
    assert [(shown["kind"], shown["brief"]) for shown in reply.data["display"]["calls"]] == [call]
    assert question.data["display"]["proposal"].endswith(proposal)
    assert question.data["display"].get("diff", {}).get("lines") == lines


def test_the_parser_is_not_imported_with_the_routes():
    check = "import sys, perdure.workers.transport.http.app; assert 'markdown_it' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Title\n\n*a* ~~b~~ `c`\nd\n\n---", "h2(Title)p(em(a) s(b) code(c)\nd)hr()"),
        ("- a\n  1. b", "ul(li(p(a)ol(li(p(b)))))"),
        ("| a |\n|---|\n| b |", "table(thead(tr(th(a)))tbody(tr(td(b))))"),
        ("> | a |\n> |---|\n>", "blockquote(table(thead(tr(th(a)))))"),
        ("```html\n<b>never closed", "pre(code(<b>never closed))"),
        ("<script>a</script> &#x202e;", "p(<script>a</script> &#x202e;)"),
        ("[unused]: https://example.org", "p([unused]: a(https://example.org))"),
        ("[https://example.org](https://example.com)", "p(a(https://example.org))"),
        ("![a cat](https://example.org/cat.png)", "p(a(a cat))"),
    ],
)
def test_markdown_becomes_elements_and_html_stays_text(text, expected):
    assert outline(markdown.render(text)) == expected


@pytest.mark.parametrize("form", ["[a]({})", "![a]({})", "<{}>", "See {}."])
def test_links_lead_only_to_the_web_or_to_mail(form):
    for address in ("javascript:a", "JavaScript:a", "java&#115;cript:a", "data:image/png;a", "file:///a", "//a", ""):
        assert list(addresses(markdown.render(form.format(address)))) == []
    assert list(addresses(markdown.render(form.format("https://example.org/a_b")))) == ["https://example.org/a_b"]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("*a* " * markdown.MAX_CHARACTERS, id="long"),
        pytest.param(">" * 5000 + " deep", id="quotes"),
        pytest.param("- " * 5000 + "deep", id="lists"),
        pytest.param("*" * 5000 + "deep" + "*" * 5000, id="emphasis"),
        pytest.param(("|a" * 250 + "\n" + "|-" * 250 + "\n" + "a\n" * 250 + "\n") * 60, id="cells"),
    ],
)
def test_markdown_that_is_over_a_limit_is_shown_whole_as_it_was_written(text):
    text += "\n\n**The end.**"
    assert "\n\n".join(paragraph.children[0] for paragraph in markdown.render(text)) == text


def test_no_depth_of_lists_and_quotes_loses_words():
    for depth in range(2 * markdown.MAX_DEPTH):
        for marks in ("- " * depth, "> " + "- " * depth, "> " * depth):
            shown = outline(markdown.render(f"{marks}deep\n\nlast"))
            assert "deep" in shown and "last" in shown


def numbered(count, **changed):
    return "".join(f"{changed.get(f'line_{n}', n)}\n" for n in range(count))


def test_changes_in_a_long_file_are_shown_with_three_lines_around_each():
    shown = diffs.compare(Diff("f", numbered(30_000), numbered(30_000, line_100="@", line_200="-- b")))
    assert shown.lines == [
        *(" 97", " 98", " 99", "-100", "+@", " 101", " 102", " 103"),
        "@",
        *(" 197", " 198", " 199", "-200", "+-- b", " 201", " 202", " 203"),
    ]
    assert (shown.added, shown.removed, shown.left_out) == (2, 2, 0)


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        (None, "a\n\nb", ["+a", "+", "+b", diffs.NO_NEWLINE]),
        ("a\n", "a", ["-a", "+a", diffs.NO_NEWLINE]),
        ("a\r\n", "a\n", ["-a\\r", "+a"]),
        ("a\n", "", ["-a"]),
        ("a\n", "a\n", []),
        ("a\r\n", "a\r\nb\u202e\rc\r\n", [" a", "+b\\u202e\\rc"]),
    ],
)
def test_a_diff_has_each_line_of_a_small_change_and_hides_no_character(old, new, lines):
    assert diffs.compare(Diff("f", old, new)).lines == lines


def test_changes_that_lie_far_apart_are_each_shown_alone_with_their_place():
    shown = diffs.compare(Diff("f", numbered(5000), numbered(5000, line_0="a", line_4999="b"), line=11))
    assert (shown.added, shown.removed, shown.starts) == (2, 2, [11, 5007])


def test_a_long_diff_says_what_it_leaves_out_unless_it_is_wanted_whole():
    change = Diff("f", "a\n" * 5000, "b\n" * 5000)
    assert diffs.compare(change).left_out == 10_000 - diffs.MAX_SHOWN_LINES
    assert len(diffs.compare(change, whole=True).lines) == 10_000


@pytest.mark.parametrize("seed", range(40))
def test_a_patch_turns_the_old_text_into_the_new(seed):
    random = Random(seed)
    kinds, count = random.choice([3, 10_000]), random.choice([5, 1500])
    old = [f"{random.randrange(kinds)}\n" for _ in range(count)]
    new = old.copy()
    for _ in range(random.randrange(12)):
        place = random.randrange(len(new) + 1)
        new[place : place + random.randrange(4)] = random.sample(old, random.randrange(4))
    made, taken = [], 0
    for line in diffs.patch(Diff("f", "".join(old), "".join(new))):
        if line.startswith("@"):
            start, length = map(int, line.split()[1][1:].split(","))
            made += old[taken : (taken := start - bool(length))]
            continue
        if line[0] != "+":
            assert old[taken] == f"{line[1:]}\n"
            taken += 1
        made += [f"{line[1:]}\n"] * (line[0] != "-")
    assert made + old[taken:] == new
