"""The conformance suite's options and fixtures, and the size of the soak."""

pytest_plugins = ["conformance.conftest"]


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="of each client's operations")
    parser.addoption("--clients", type=int, default=8, help="how many work side by side")
    parser.addoption("--seconds", type=float, default=12, help="how long they work, at least")
    parser.addoption("--operations", type=int, default=300, help="how many they do, at least")
    parser.addoption("--kill-every", type=float, default=3, help="mean seconds between crashes")
    parser.addoption("--most-slowdown", type=float, help="fail if the quiet p99 grows by more")
