"""Skills as people write them, and files that must not be reached through one."""

import os
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.paths import Home
from perdure.protocol.store import front_matter, skills

from .projects import put

GOOD = "---\nname: deploy\ndescription: Ship it à la carte.\n---\nRun make.\n"


pytestmark = pytest.mark.usefixtures("user")


def write(root, name, content=GOOD):
    (folder := root / "skills" / name).mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def names(home, work):
    found, notices = skills.discover(home, str(work))
    assert notices == []
    return [skill.name for skill in found]


def test_without_skills_there_is_no_block(home, work):
    assert skills.baseline_block(home, str(work)) == skills.baseline_block(home, "/missing") == ("", [])


def test_skills_are_listed_without_their_bodies_and_the_workspace_wins(home, work):
    write(home.root, "deploy", GOOD.replace("Ship", "Never ship"))
    write(home.root, "audit", "---\ndescription: Check.\n---\n")
    write(work / ".agents", "deploy")
    block, notices = skills.baseline_block(home, str(work))
    assert (block.splitlines()[2:], notices) == (['- audit: "Check."', '- deploy: "Ship it à la carte."'], [])


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (GOOD.replace("\n", "\r\n").encode("utf-8-sig"), "Ship it à la carte."),
        (GOOD.replace(": ", ":\u00a0"), "Ship it à la carte."),
        (GOOD.encode("utf-16"), "Ship it à la carte."),
        (("\n" + GOOD).encode("cp1252"), "Ship it à la carte."),
        ("--- \nname: 'deploy'\ndescription: >\n  Two\n  lines.\nmetadata:\n  a: [1]\n---", "Two lines."),
        ("---\nname: deploy\ndescription: Use when: shipping\n---\n", "Use when: shipping"),
        ("---\nname: deploy # short\ndescription: [Beta] Fix #12, {or} *any*\n---\n", "[Beta] Fix #12, {or} *any*"),
        ('---\nname: deploy\ndescription: "Ship" it: now\nargument-hint: [a] [b]\n---\n', '"Ship" it: now'),
        ("---\nname: deploy\ndescription: 'It's live'\n---\n", "It's live"),
        ("---\nName:\tdeploy\nDescription:\tTwo\n\tlines.\nmetadata:\n\tname: other\n---\n", "Two lines."),
        ("<!-- Licence -->\n---\n  name: deploy\n  description: Indented.\n---\n", "Indented."),
        ("---\nname: deploy\ndescription: Never closed.\n\nRun make.", "Never closed."),
        ("---\nname: deploy\ndescription: Ship.\n# a comment\nwhen_to_use: On Fridays.\n---\n", "Ship. On Fridays."),
        ("---\nname: deploy\n---\n# Deploy\n\nShip it\nnow.\n\nRun make.", "Ship it now."),
    ],
)
def test_a_skill_is_read_as_people_save_it(home, work, content, description):
    write(work, "folder", content)
    found, notices = skills.discover(home, str(work))
    assert ([skill[:2] for skill in found], notices) == ([("deploy", description)], [])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "neither a `description` nor any text"),
        ("---\nname: x\n---\n", "neither a `description` nor any text"),
        (GOOD + "x" * 200_000, "larger than 128 KiB"),
        (b"\0\1\2", "not text"),
    ],
    ids=range(4),
)
def test_a_broken_skill_is_named_and_costs_no_other(home, work, content, complaint):
    write(work, "broken", content)
    write(work, "deploy")
    block, (notice,) = skills.baseline_block(home, str(work))
    assert "- deploy:" in block and "broken/SKILL.md" in notice and complaint in notice


def test_a_skill_and_its_files_are_read_on_demand(home, work):
    (write(home.root, "deploy") / "steps.md").write_text("one, two")
    text = skills.read(home, str(work), "deploy")
    assert "Run make." in text and text.endswith("steps.md")
    assert skills.read(home, str(work), "deploy", "steps.md") == "one, two"
    with pytest.raises(PerdureError, match="no skill 'other'"):
        skills.read(home, str(work), "other")


@pytest.mark.parametrize("file", ["../../../outside", "{outside}", "link", "pipe", ".", "missing", "a\0b"])
def test_only_a_file_inside_the_skill_can_be_read(home, work, file):
    folder, outside = write(work, "deploy"), work.parent / "outside"
    outside.write_text("private")
    (folder / "link").symlink_to(outside)
    os.mkfifo(folder / "pipe")
    with pytest.raises(PerdureError, match="Could not read"):
        skills.read(home, str(work), "deploy", file.format(outside=outside))


def test_a_link_to_a_skill_elsewhere_is_followed_from_the_home_only(home, work):
    elsewhere = write(work.parent, "deploy")
    (work / "skills").symlink_to(elsewhere.parent)
    block, (notice,) = skills.baseline_block(home, str(work))
    assert block == "" and "outside the workspace" in notice
    (home.root / "skills").symlink_to(elsewhere.parent)
    assert "Run make." in skills.read(home, str(work), "deploy")


@pytest.mark.parametrize("text", ["# Ship it\n", "Ship it\n\nRun make.", f"---\nname: {'x' * 65}\n---\nShip it"])
def test_a_bare_skill_takes_its_folders_name_and_its_first_words(home, work, text):
    put(work / "skills/deploy/skill.md", text)
    assert skills.baseline_block(home, str(work))[0].endswith('\n- deploy: "Ship it"')
    assert skills.read(home, str(work), "deploy") == text


@given(
    st.text(st.characters(codec="utf-8", exclude_categories=["C", "Z"], include_characters=" \n"), min_size=1),
    st.sampled_from([None, '"', "'", "|", ">"]),
    st.booleans(),
)
def test_any_description_that_yaml_writes_is_read_back(description, style, is_manual):
    fields = {"name": "a", "description": description, "metadata": {"name": "b"}}
    fields["disable-model-invocation"] = str(is_manual)
    text = yaml.safe_dump(fields, default_style=style, width=20, allow_unicode=True)
    if style in ("|", ">"):
        text = text.replace(f'"disable-model-invocation": {style}-', "disable-model-invocation:")
    assert front_matter.parse(f"---\n{text}---\n") == ("a", " ".join(description.split()), is_manual)


@given(st.lists(st.sampled_from(["---\n", "name:", "description: ", *"\"'[{|>#\\\t\n :", "\\UFFFFFFFF", "<!--", "é"])))
def test_any_front_matter_gives_one_line_each(pieces):
    name, description, _ = front_matter.parse("---\n" + "".join(pieces))
    assert "\n" not in name + description


def test_skills_are_found_in_categories_but_not_in_clutter_or_in_other_skills(home, work):
    for folder in ("a/one", "a/b/c/d/two", "a/b/c/d/e/deep", "a/one/examples/inner", ".git/x", "node_modules/x"):
        write(work, folder, "Text.")
    (work / "skills/a/loop").symlink_to("..")
    assert names(home, work) == ["one", "two"]


def test_two_categories_may_use_one_name(home, work):
    write(work, "finance/report", "Money.")
    write(work, "sales/report", "Leads.")
    assert names(home, work) == ["report", "sales/report"]
    assert skills.read(home, str(work), "sales/report") == "Leads."


def test_a_search_that_is_cut_short_says_so(home, work, monkeypatch):
    monkeypatch.setattr(skills, "MAX_SEARCHED_FOLDERS", 3)
    for name in "abcde":
        write(work, name, "Text.")
    found, (notice,) = skills.discover(home, str(work))
    assert len(found) == 2 and "first 3 folders" in notice


def test_the_repositorys_and_the_users_skills_join_the_workspaces(home, top, user):
    roots = [top / "apps/shop", top / "apps/.claude", top / ".agents", home.root, user / ".agents", user / ".claude"]
    for number, root in enumerate(roots):
        write(root, f"own{number}", "Text.")
        write(root, "same", f"From {number}.")
    assert names(home, roots[0]) == [*(f"own{number}" for number in range(6)), "same"]
    assert skills.read(home, str(roots[0]), "same") == "From 0."


def test_a_workspace_that_is_the_users_folder_has_each_skill_once(user):
    write(user / ".perdure", "one", "Text.")
    write(user / ".agents", "two", "Text.")
    assert names(Home(user / ".perdure"), user) == ["one", "two"]
    assert skills.readable_folders(Home(user / ".perdure"), str(user)) == [user / ".perdure/skills"]


@pytest.mark.parametrize(
    ("field", "codex", "is_manual"),
    [
        ("disable-model-invocation: true", "", True),
        ('disableModelInvocation: "Yes" # risky', "", True),
        ("metadata:\n  disable_model_invocation: 1", "", True),
        ("", "policy:\n  allow_implicit_invocation: false", True),
        ("", "policy: {allow_implicit_invocation: false}", True),
        ("disable-model-invocation: false", "policy:\n  allow_implicit_invocation: true", False),
        ("# disable-model-invocation: true\nuser-invocable: false", "", False),
    ],
)
def test_a_manual_skill_is_not_offered_but_is_read_by_name(home, work, field, codex, is_manual):
    put(write(work, "deploy", GOOD.replace("\n---", f"\n{field}\n---")) / "agents/openai.yaml", codex)
    block, _ = skills.baseline_block(home, str(work))
    assert ("Ship it" not in block, '- deploy: "Manual only' in block) == (is_manual, is_manual)
    assert "Run make." in skills.read(home, str(work), "/Deploy")


@pytest.mark.parametrize("name", ["deplyo", "ops/deploy", "plugin:deploy"])
def test_a_miss_names_the_nearest_skill(home, work, name):
    write(work, "deploy")
    with pytest.raises(PerdureError) as caught:
        skills.read(home, str(work), name)
    assert caught.value.problem.hint.startswith("The nearest is deploy.")


@pytest.mark.parametrize("file", ["", "SKILL.md"])
@pytest.mark.parametrize("script", ["scripts/go.sh", ".bin/go.sh"])
def test_a_skill_with_scripts_says_where_they_are(home, work, file, script):
    folder = write(home.root, "deploy", GOOD + "sh ${CLAUDE_SKILL_DIR}/go.sh")
    put(folder / script, "true")
    text = skills.read(home, str(work), "deploy", file)
    assert f"sh {folder}/go.sh" in text and f"in {folder}: " in text


def test_a_sandbox_may_read_the_skills_outside_the_workspace_and_what_the_user_linked(home, top, user):
    write(top / "apps/shop", "inside")
    write(top / ".agents", "above")
    (top / "skills").mkdir()
    own, linked = write(home.root, "own"), write(user / "dotfiles", "linked", "Text.")
    (home.root / "skills/linked").symlink_to(linked)
    (own / "go.sh").symlink_to(put(user / "tools/go.sh", "true"))
    (user / ".claude").mkdir()
    (user / ".claude/skills").symlink_to(write(user / "more", "other", "Text.").parent)
    assert set(skills.readable_folders(home, str(top / "apps/shop"))) == {
        top / ".agents/skills",
        home.root / "skills",
        linked,
        user / "tools/go.sh",
        user / ".claude/skills",
        user / "more/skills",
    }
    (top / "apps/shop/skills/inside/SKILL.md").unlink()
    (top / ".agents/skills/above/SKILL.md").unlink()
    assert skills.read(home, str(top / "apps/shop"), "deploy", "go.sh") == "true"


def test_a_sandbox_is_shown_nothing_that_a_link_in_the_workspace_names(home, top, user):
    work, elsewhere = top / "apps/shop", write(user / "private", "deploy")
    sibling = write(top / "apps/other", "deploy")
    put(sibling / ".env", "private")
    (work / "skills").symlink_to(sibling.parent)
    (work / "swapped").symlink_to(elsewhere)
    (write(work / "kept", "kept", "Text.") / "link").symlink_to(elsewhere)
    (home.root / "skills").mkdir()
    (home.root / "skills/swapped").symlink_to(work / "swapped")
    (home.root / "skills/kept").symlink_to(work / "kept/skills/kept")
    assert skills.readable_folders(home, str(work)) == [home.root / "skills"]
    assert "Run make." in skills.read(home, str(work), "deploy")
    with pytest.raises(PerdureError, match="not Markdown"):
        skills.read(home, str(work), "deploy", ".env")


def test_a_sandbox_is_never_shown_a_whole_home_or_its_hidden_parts(home, work, user):
    folder = write(home.root, "deploy")
    put(user / "SKILL.md", "Text.")
    for number, target in enumerate([user, home.root, home.run, Path("/"), put(user / ".ssh/key", "").parent]):
        (folder / f"link{number}").symlink_to(target)
    (home.root / "skills/all").symlink_to(user)
    (user / ".agents").mkdir()
    (user / ".agents/skills").symlink_to(user)
    assert skills.readable_folders(home, str(work)) == [home.root / "skills"]
