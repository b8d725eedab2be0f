"""What models write beyond plain CommonMark."""

import pytest

from perdure.workers.transport import markdown

from .http.test_display import addresses, outline


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("__bold__ and snake__case__name", "p(strong(bold) and snake__case__name)"),
        ("- [x] done\n- [ ] *to* do\n- plain", "ul(li(p(☑ done))li(p(☐ em(to) do))li(p(plain)))"),
        ("1. [X] a\n\n   b\n   - [ ] c", "ol(li(p(☑ a)p(b)ul(li(p(☐ c)))))"),
        ("[x] a\n- [x]b\n- \\[x] c\n- `[ ]` d", "p([x] a)ul(li(p([x]b))li(p([x] c))li(p(code([ ]) d)))"),
        ("- [x](https://example.com) a", "ul(li(p(a(x) a)))"),
        ("|a \\| b|`c \\| d`|\n|:-:|-:|", "table(thead(tr(th(a | b)th(code(c | d)))))"),
        ("`https://example.com/a_(b)`", "p(code(https://example.com/a_(b)))"),
        ("[https://example.com/__a__](https://example.org)", "p(a(https://example.com/__a__))"),
        ("https:// and http://.", "p(https:// and http://.)"),
    ],
)
def test_bold_tasks_and_pipes_in_tables_come_out_as_they_were_meant(text, expected):
    assert outline(markdown.render(text)) == expected


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("{}", "p(a({}))"),
        ("See {}.", "p(See a({}).)"),
        ("({})", "p((a({})))"),
        ("(see {}), then", "p((see a({})), then)"),
        ("[{}]", "p([a({})])"),
        ('"{}"', 'p("a({})")'),
        ("{}，好", "p(a({})，好)"),
        ("**{}**, *a*", "p(strong(a({})), em(a))"),
        ("~~{}~~", "p(s(a({})))"),
        ("*a* _b_ {}", "p(em(a) em(b) a({}))"),
        ("|{}|\n|-|", "table(thead(tr(th(a({})))))"),
    ],
)
@pytest.mark.parametrize(
    "address",
    [
        "https://example.com/a_(b)",
        "https://example.com/a_(b_(c))/d",
        "https://example.com/?q[]=1&r[a]=2",
        "http://[::1]:8080/",
        "https://example.com/__init__.py",
        "https://example.com/a*b*c",
        "https://example.com/~a/_b_",
    ],
)
def test_a_bare_address_is_one_link_whatever_is_in_it_or_around_it(address, form, expected):
    nodes = markdown.render(form.format(address))
    assert (outline(nodes), list(addresses(nodes))) == (expected.format(address), [address])


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("[a](https://example.com/a_(b))", "https://example.com/a_(b)"),
        ("([a](https://example.com/?q[]=1))", "https://example.com/?q%5B%5D=1"),
        ("_https://example.com/a_(b)_", "https://example.com/a_(b)"),
        ("https://example.com/a\\_b", "https://example.com/a_b"),
        ("https://example.com/a(see this)", "https://example.com/a"),
        ("https://example.com/?q=*", "https://example.com/?q=*"),
    ],
)
def test_a_link_leads_to_the_whole_address_and_no_further(text, address):
    assert list(addresses(markdown.render(text))) == [address]
