"""Skills as people write them, and files that must not be reached through one."""

import os

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.store import skills

GOOD = "---\nname: deploy\ndescription: Ship it à la carte.\n---\nRun make.\n"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def write(root, name, content=GOOD):
    (folder := root / "skills" / name).mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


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
    ],
)
def test_a_skill_is_read_as_people_save_it(home, work, content, description):
    write(work, "folder", content)
    found, notices = skills.discover(home, str(work))
    assert ([skill[:2] for skill in found], notices) == ([("deploy", description)], [])


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("no front matter", "must begin with front matter"),
        ("---\nname: x\ndescription: never closed\n", "must begin with front matter"),
        ("---\nname: [x\ndescription: y\n---\n", "not valid YAML"),
        ("---\ndescription: " + "[" * 600 + "\n---\n", "not valid YAML"),
        ("---\nname: x\n---\n", "needs a `name` and a `description`"),
        ("---\n- a list\n---\n", "needs a `name` and a `description`"),
        (GOOD + "x" * 200_000, "larger than 128 KiB"),
        (b"\0\1\2", "not text"),
    ],
    ids=range(8),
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
    assert block == "" and "link out of the workspace" in notice
    (home.root / "skills").symlink_to(elsewhere.parent)
    assert "Run make." in skills.read(home, str(work), "deploy")
