import pytest

from perdure.protocol.messages.vm import ToolList
from perdure.protocol.session.records import Tool
from perdure.protocol.session.tools import TOOLS
from perdure.protocol.settings import Model, Settings
from perdure.workers.loop.decide.server_tools import DEFERRED, MAX_LOADED, MAX_SHOWN, find, fitted, topics


def made(server, count, characters=20):
    return [Tool(f"{server}__get_{n}", "x" * characters, {}) for n in range(count)]


@pytest.mark.parametrize(
    ("tools", "window", "deferred"),
    [
        (made("a", 10) + made("b", 10), 100_000, ""),
        (made("a", 10) + made("b", 300), 1_000_000, "b"),
        (made("a", 40) + made("b", 30), 1_000_000, "a"),
        (made("a", 3) + made("b", 3, 4000), 8000, "b"),
        (made("a", 30, 4000), 1_000_000, "a"),
        (made("a", 1) + made("b", 1), 0, "ab"),
    ],
)
def test_the_largest_servers_are_deferred_until_the_rest_fit(tools, window, deferred):
    assert {tool.name[0] for tool in fitted(tools, Settings(), window) if tool.deferred} == set(deferred)


def test_a_request_stays_within_what_openai_takes():  # none is made
    settings = Settings(models={"spare": Model(base_url="https://mine.openai.azure.com/openai/v1")})
    assert len(fitted(made("a", 1, 2000), settings, 10**6)[0].description) == 1024
    assert len(TOOLS) + MAX_SHOWN + MAX_LOADED <= 128


TRACKER = [
    Tool(f"tracker__{name}", about, {}, deferred=True)
    for name, about in {
        "create_issue": "Open a new ticket.",
        "listIssues": "All tickets of a project.",
        "search": "Find code.",
        "search_users": "Find people.",
        "merge": "Merge a pull request of a project.",
    }.items()
]


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("tracker__merge, create_issue", ["create_issue", "merge"]),
        ("search", ["search"]),
        ("search for people", ["search_users", "search"]),
        ("list the issues", ["listIssues", "create_issue"]),
        ("PULL REQUESTS", ["merge"]),
        ("weather", []),
        ("", []),
    ],
)
def test_tools_are_found_by_name_or_by_what_they_do(query, first):
    text, loaded = find(query, TRACKER, [], 100_000)
    assert loaded == [f"tracker__{name}" for name in first] and all(name in text for name in loaded)


def test_the_oldest_loaded_tools_give_way_and_the_model_is_told():
    tools = fitted(made("a", 100, 1000), Settings(), 8000)
    loaded = []
    for number in range(4):
        text, loaded = find(f"get_{number}", tools, loaded, 8000)
    assert loaded == ["a__get_1", "a__get_2", "a__get_3"] and "no longer shown: a__get_0" in text


def test_the_names_of_deferred_tools_are_told_as_far_as_there_is_room():
    tools = fitted(made("a", 1000), Settings(), 8000)
    assert "a__*: 1000 tools, such as get_0, get_1" in (short := topics(ToolList([]), tools, {}, 8000)[DEFERRED])
    assert len(short) < 800 and "get_999" in topics(ToolList([]), tools, {}, 200_000)[DEFERRED]


def test_a_server_that_could_not_be_asked_keeps_its_instructions():
    known = topics(ToolList([], instructions={"a": "Be brief.", "b": "Be kind."}), [], {}, 8000)
    assert list(topics(ToolList([], unlisted=["a", "c"]), [], known, 8000).items()) == list(known.items())[:1]


@pytest.mark.parametrize(("window", "most"), [(8000, 2200), (200_000, 33_000)])
def test_the_instructions_of_all_servers_share_a_part_of_the_window(window, most):
    told = topics(ToolList([], instructions=dict.fromkeys("abcd", "x" * 8000)), [], {}, window)
    assert most / 2 < len("".join(told.values())) < most
