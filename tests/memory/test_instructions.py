"""Instructions as projects keep them, and files that must not be reached through them."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perdure.protocol.paths import Home
from perdure.protocol.store import instructions
from perdure.protocol.store.project import Project

from .projects import put

pytestmark = pytest.mark.usefixtures("user")


def said(home, work):
    """The files' texts in order, and the notices."""
    told, notices = instructions.read(home, str(work))
    return [text.partition(" says:\n\n")[2] for text in told.values() if " says:\n\n" in text], notices


@pytest.mark.parametrize("workspace", ["/missing", "a\0b", "/dev/null"])
def test_what_is_no_folder_has_no_instructions(home, workspace):
    assert instructions.read(home, workspace) == ({}, [])


def test_the_users_come_first_and_then_each_folders_from_the_repositorys_top(home, top):
    put(top.parent / "AGENTS.md", "Above the repository.")
    paths = [home.root / "AGENTS.md", top / "AGENTS.md", top / "apps/CLAUDE.md", top / "apps/shop/AGENTS.md"]
    for number, path in enumerate(paths):
        put(path, f"Rule {number}.\n")
    told, notices = instructions.read(home, str(top / "apps/shop"))
    assert (list(told)[1:], notices) == ([str(path) for path in paths], [])
    assert list(told.values())[1:] == [
        "The user's own AGENTS.md says:\n\nRule 0.",
        "The repository's ../../AGENTS.md says:\n\nRule 1.",
        "The repository's ../CLAUDE.md says:\n\nRule 2.",
        "The workspace's AGENTS.md says:\n\nRule 3.",
    ]


def test_in_a_repository_the_model_is_told_to_look_in_subfolders(home, top):
    (text,) = instructions.read(home, str(top))[0].values()
    assert "subfolder" in text and "AGENTS.md" in text


def test_the_users_shared_file_counts_unless_the_home_has_one(home, work, user):
    (user / ".agents").mkdir()
    (user / ".agents/AGENTS.md").symlink_to(put(user / "dotfiles/rules", "@~/style.md"))
    put(user / "style.md", "Shared.")
    assert said(home, work) == (["@~/style.md", "Shared."], [])
    put(home.root / "AGENTS.md", "Own.")
    assert said(home, work) == (["Own."], [])


@pytest.mark.parametrize(
    ("files", "texts"),
    [
        ({"AGENTS.md": "a", "CLAUDE.md": "c"}, ["a"]),
        ({"agents.md": "a", "CLAUDE.md": "c"}, ["a"]),
        ({"AGENTS.md": " \n", "claude.md": "c"}, ["c"]),
        ({"CLAUDE.md": "c", ".claude/CLAUDE.md": "d", "CLAUDE.local.md": "l"}, ["c", "d", "l"]),
        ({"AGENTS.override.md": "o", "AGENTS.md": "a"}, ["o"]),
        ({"AGENTS.override.md": "", "AGENTS.md": "a"}, ["a"]),
        ({"AGENTS.md": "a", "CLAUDE.md": "@AGENTS.md"}, ["a"]),
        ({"AGENTS.md": "@CLAUDE.md", "CLAUDE.md": "c @AGENTS.md"}, ["@CLAUDE.md", "c @AGENTS.md"]),
        ({"AGENTS.md": "@d/x.md @z", "d/x.md": "@y.md", "d/y.md": "y", "z": "z"}, ["@d/x.md @z", "@y.md", "y", "z"]),
    ],
)
def test_a_folder_gives_its_first_kind_of_file_and_what_that_imports(home, work, files, texts):
    for name, text in files.items():
        put(work / name, text)
    assert said(home, work) == (texts, [])


@pytest.mark.parametrize(("link", "file"), [("AGENTS.md", "CLAUDE.md"), ("CLAUDE.md", "AGENTS.md")])
def test_one_text_is_told_once_as_the_nearest_files(home, top, link, file):
    put(home.root / "AGENTS.md", "Same.\n")
    put(top / file, "Same.")
    (top / link).symlink_to(file)
    (top / "apps/shop/AGENTS.md").symlink_to(f"../../{link}")
    told, _ = instructions.read(home, str(top / "apps/shop"))
    assert list(told.values())[1:] == ["The workspace's AGENTS.md says:\n\nSame."]


@pytest.mark.parametrize(
    ("text", "is_import"),
    [
        ("See @x.md.", True),
        ("- (**@./x.md#part**)", True),
        ("```sh\nmake\n```\n@x.md", True),
        ("```make``` and @x.md", True),
        ("Write to a@x.md, or ask @alice about @types/node.", False),
        ("`cat @x.md`", False),
        ("~~~\n@x.md\n~~~", False),
    ],
)
def test_an_import_is_an_at_sign_and_a_file_outside_code(home, work, text, is_import):
    put(work / "AGENTS.md", text)
    put(work / "x.md", "Imported.")
    assert said(home, work) == ([text] + ["Imported."] * is_import, [])


@pytest.mark.parametrize("is_link", [True, False])
@pytest.mark.parametrize("target", ["../../../outside.md", "{outside}", "../../.env", "home/config.toml", "pipe.md"])
def test_neither_a_link_nor_an_import_reaches_what_a_sandbox_hides(top, target, is_link):
    work = top / "apps/shop"
    for path in (top.parent / "outside.md", top / ".env", work / "home/config.toml"):
        put(path, "PRIVATE")
    os.mkfifo(work / "pipe.md")
    target = target.format(outside=top.parent / "outside.md")
    if is_link:
        (work / "AGENTS.md").symlink_to(target)
    else:
        put(work / "AGENTS.md", f"@{target}")
    texts, (notice,) = said(Home(work / "home"), work)
    assert "PRIVATE" not in texts and "was left out" in notice


def test_a_file_of_the_users_that_the_workspace_can_change_is_not_trusted(home, work):
    put(work.parent / "outside.md", "PRIVATE")
    (home.root / "AGENTS.md").symlink_to(put(work / "rules.md", "@../outside.md"))
    assert said(home, work)[0] == ["@../outside.md"]
    (work / "rules.md").unlink()
    (work / "rules.md").symlink_to("../outside.md")
    assert said(home, work)[0] == []


def test_a_missing_or_too_deep_import_is_reported(home, work):
    put(work / "AGENTS.md", "@gone.md @1.md")
    for number in range(1, 8):
        put(work / f"{number}.md", f"@{number + 1}.md")
    texts, (missing, deep) = said(home, work)
    assert len(texts) == 6 and "gone.md was left out" in missing and "6.md was left out" in deep


def test_when_all_are_too_long_the_nearest_stay_whole(home, top):
    for letter, folder in zip("abcd", (home.root, top, top / "apps", top / "apps/shop"), strict=True):
        put(folder / "AGENTS.md", f"{letter * 9}\n" * 5000)
    texts, (cut, dropped) = said(home, top / "apps/shop")
    assert [(text[0], len(text.split())) for text in texts] == [("b", 3107), ("c", 5000), ("d", 5000)]
    assert "cut short" in cut and "left out" in dropped


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["@", "x.md", "../", "~/", "/", "```", *"`\n \\.#é", "x" * 300]), max_size=30))
def test_any_text_is_told_as_it_stands(home, work, pieces):
    text = "Rule " + "".join(pieces)
    put(work / "AGENTS.md", text)
    assert said(home, work)[0] == [text.strip()]


ROUTES = st.lists(st.sampled_from(["a", "b", "d", "..", "."]), min_size=1, max_size=4).map("/".join)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.sampled_from(["a", "b", "d/a", "d/b"]), ROUTES), ROUTES)
def test_links_lead_where_the_system_takes_them_and_never_out_of_the_workspace(home, work, links, route):
    with tempfile.TemporaryDirectory(dir=work) as folder:
        Path(folder, "d").mkdir()
        for name, target in links.items():
            Path(folder, name).symlink_to(target)
        project = Project(home, folder)
        try:
            found = project.follow(project.folders()[0], route).path
        except (OSError, ValueError):
            found = None
        path = f"{folder}/{route}"
        is_reachable = os.path.exists(path) and Path(path).resolve().is_relative_to(folder)
        assert found == (os.path.realpath(path) if is_reachable else None)
