"""docs/reference/functions.md says what the compiler's tables do."""

from tests.compiler.functions_page import PAGE, generated


def test_the_page_is_not_stale():
    assert PAGE.read_text() == generated(), "Run `python -m tests.compiler.functions_page`"
