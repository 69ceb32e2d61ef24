from tests.core.conftest import short_searches  # noqa: F401
