import pytest

from tests.reference import DOCS, PAGES


@pytest.mark.parametrize("name", PAGES)
def test_the_generated_reference_is_up_to_date(name):
    assert (DOCS / name).read_text() == PAGES[name](), f"docs/{name} is out of date: run `make docs`"
