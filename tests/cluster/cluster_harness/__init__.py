"""Clusters on one machine, and what can befall them."""

import pytest

pytest.register_assert_rewrite("cluster_harness.nodes")
