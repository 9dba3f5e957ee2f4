"""The conformance suite's options and fixtures, for tests that need packages from PyPI."""

pytest_plugins = ["conformance.conftest", "e2b_fixtures"]
