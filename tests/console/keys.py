"""Working a page by keyboard alone."""

from playwright.sync_api import expect

from tests.console.looking import tab_to


def _reach(locator):
    expect(locator).to_be_visible()
    tab_to(locator.page, locator)
    return locator.page.keyboard


def enter(locator, key="Enter"):
    _reach(locator).press(key)


def press(within, name):
    enter(within.get_by_role("button", name=name, exact=True))


def follow(within, name):
    enter(within.get_by_role("link", name=name).first)


def tick(within, label):
    enter(within.get_by_role("checkbox", name=label), "Space")


def write(within, label, text):
    """In place of what the field holds. A last line break is Enter."""
    field = within.get_by_label(label).and_(within.locator("input, textarea")).first
    keyboard = _reach(field)
    keyboard.press("Control+a")
    keyboard.press("Delete")
    keyboard.insert_text(text.removesuffix("\n"))
    if text.endswith("\n"):
        keyboard.press("Enter")


def choose(within, label, option):
    field = within.get_by_role("combobox", name=label, exact=True)
    expect(field).to_contain_text(option)
    keyboard = _reach(field)
    index = next(index for index, text in enumerate(field.locator("option").all_inner_texts()) if option in text)
    for key in ("Space", "Home", *["ArrowDown"] * index, "Enter"):
        keyboard.press(key)
    expect(field.locator("option:checked")).to_contain_text(option)


def pick(page, name, files):
    with page.expect_file_chooser() as chooser:
        press(page, name)
    chooser.value.set_files(files)


def confirm(page, verb):
    press(page.get_by_role("dialog"), verb)
    expect(page.get_by_role("dialog")).to_have_count(0)


def is_all_text(page):
    """The hostile text is in view, and has made no element and reordered nothing."""
    expect(page.locator("main")).to_contain_text("<img")
    made = page.locator(":is(main, dialog) :is(img, script, iframe, a:not([href^='#']))").count()
    return not made and "\u202e" not in page.locator("main").inner_text()
