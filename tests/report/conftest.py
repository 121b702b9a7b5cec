import pytest

from tests.report.browser import Visit


@pytest.fixture
def visit(browser, tmp_path):
    def visit(page, *arguments, **options):
        (tmp_path / "page.html").write_text(page, "utf-8")
        return Visit(browser, (tmp_path / "page.html").as_uri(), *arguments, **options)

    yield visit
    for context in browser.contexts:
        context.close()
