"""Which backend a session gets, and that no one gets a weaker one than they must have."""

import signal

import pytest

from harness import machines
from harness.remote import Remote

AUTO = ["--backend", "auto"]
LISTENS = {"remote.listen": "127.0.0.1:0"}


def checks(space):
    return {check["name"]: check for check in space.json("doctor")}


@pytest.mark.native
def test_auto_says_why_it_passed_over_each_stronger_backend(space):
    shown = space.create(*AUTO).inspect()
    assert shown["backend"] == "native"
    assert "not firecracker" in shown["backend_reason"]
    assert "not qemu" in shown["backend_reason"]
    assert space.create().inspect()["backend_reason"] == "asked for"
    found = checks(space)
    assert "not offered" in found["qemu"]["detail"]
    assert "on native" in found["sandbox"]["detail"]


@pytest.mark.native
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("firecracker", "firecracker"),
        (" QEMU ", "qemu"),
        ("docker", "docker.socket"),
        ("xen", "no backend"),
    ],
)
def test_a_backend_that_was_asked_for_is_never_replaced(space, name, cause):
    space("create", "--backend", name).refused(cause)
    assert space.session_ids() == set()


@pytest.mark.native
def test_a_key_shares_the_kernel_only_by_the_operators_leave(start_node):
    node = start_node(
        LISTENS | {"tenants.trusted.isolation": "Native", "tenants.wary.isolation": "microvm"}
    )
    strict = Remote(node, "shared", shares_kernel=False)
    for backend in ["auto", "native"]:
        strict("create", "--backend", backend).refused("microVM", "--share-kernel")
    Remote(node, "wary")("create").refused("tenants.wary.isolation")
    for allowed in [Remote(node, "shared"), Remote(node, "trusted", shares_kernel=False)]:
        session = allowed.create(*AUTO)
        assert session.answers()
        if allowed.tenant == strict.tenant:
            strict("branch", session.id).refused("microVM")
        session.remove()


@pytest.mark.native
def test_the_nodes_minimum_binds_everyone_and_old_sessions_too(start_node):
    node = start_node({"tenants.root.isolation": "any"})
    session = node.space.create()
    session.do("suspend").text()
    node.config.write_text('node.isolation = "microvm"\n' + node.config.read_text())
    node.restart(signal.SIGTERM)
    node.space("create", *AUTO).refused("node.isolation", "none works here")
    session.exec("true").refused("node.isolation")


@pytest.mark.only_on("qemu")
def test_emulation_is_by_name_only(space, pytestconfig):
    if pytestconfig.option.kvm:
        pytest.skip("needs emulation")
    shown = space.create(*AUTO).inspect()
    assert shown["backend"] == "native"
    assert "emulated" in shown["backend_reason"]


@pytest.mark.only_on(*machines.NAMES)
@pytest.mark.timeout(900)
def test_auto_and_an_api_key_get_a_microvm_where_kvm_works(start_node, pytestconfig):
    if not pytestconfig.option.kvm:
        pytest.skip("needs --kvm")
    node = start_node(LISTENS)
    session = Remote(node, shares_kernel=False).create(*AUTO)
    assert session.inspect()["backend"] == node.backend
    assert session.answers()
    session.remove()


@pytest.mark.only_on("qemu")
def test_a_machine_that_does_not_boot_is_probed_once_and_passed_over(start_node):
    node = machines.hanging_node(start_node, "1s")
    for _ in range(2):
        node.restart(signal.SIGTERM)
        shown = node.space.create(*AUTO).inspect()
        assert shown["backend"] == "native"
        assert "not qemu: it failed its probe" in shown["backend_reason"]
        node.space("create", "--backend", "qemu").refused("failed its probe")
    assert node.log.read_text().count('"subject":"qemu"') == 1
    assert checks(node.space)["qemu"]["outcome"] == "warning"
