"""What the conformance tests drive SPACE with."""

import pytest

pytest.register_assert_rewrite("harness.cli", "harness.fidelity", "harness.node")
