"""Apart from test_routing.py, since it waits for two probes to hang."""

import signal

import pytest

from harness import machines
from harness.waiting import eventually


@pytest.mark.only_on("qemu")
def test_doctor_does_not_wait_for_a_machine_to_hang_again(start_node):
    node = machines.hanging_node(start_node, "8s")
    node.restart(signal.SIGTERM)

    def found():
        return next(c for c in node.space.json("doctor") if c["name"] == "qemu")["detail"]

    def probes():
        return node.log.read_text().count('"subject":"qemu"')

    assert "last probe" not in found()
    assert probes() == 1
    assert "last probe" in found()
    eventually(lambda: probes() == 2, "the new probe to end")
