"""What a person does in the console."""

HOSTILE = (
    '<script>window.pwned = 1</script><img src="/leak" onerror="window.pwned = 1"> '
    "[click](javascript:window.pwned=1) <iframe src=/leak></iframe>"
)


def visit(page, web, place):
    page.goto(f"{web.url}/#{place.removeprefix('/api')}{'&' if '?' in place else '?'}token={web.token}")


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def go_to(page, view):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=view).click()


def hide(page):
    """A headless browser hides no tab by itself."""
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }""")
