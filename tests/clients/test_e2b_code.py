"""E2B's code interpreter. What needs the template `e2b` runs in the stage of that name."""

import base64
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from e2b_code_interpreter import Sandbox

from e2b_fixtures import LISTEN, blocks_of_page


@pytest.fixture(scope="module")
def full_node(running_node, pytestconfig, tmp_path_factory):
    tarball = pytestconfig.option.e2b_rootfs or pytest.skip("needs --e2b-rootfs")
    folder = tmp_path_factory.mktemp("e2b")
    (folder / "e2b.tar").symlink_to(tarball.resolve())
    with running_node(LISTEN) as node:
        script, path = blocks_of_page("sh")[1], {"PATH": str(node.bin)}
        node.space("-ec", script, program="/bin/bash", env=path, cwd=folder).text()
        yield node


@pytest.fixture
def full(full_node, new_tenant):
    new_tenant(node=full_node)
    return Sandbox.create()


@pytest.fixture(params=["plain", "full"])
def sandbox(request):
    if request.param == "full":
        return request.getfixturevalue("full")
    request.getfixturevalue("tenant")
    return Sandbox.create()


def test_results_output_and_errors(sandbox):
    first = sandbox.run_code("""
        import os, sys
        x = 20
        print("é"); print("wrong", file=sys.stderr); os.system("echo child")
        x + 1
    """)
    assert (first.text, first.error, first.execution_count) == ("21", None, 1)
    assert ("".join(first.logs.stdout), first.logs.stderr) == ("é\nchild\n", ["wrong\n"])
    assert sandbox.run_code("x;").results == []
    assert sandbox.run_code("{'a': [x, float('nan')]}").results[0].json == {"a": [20, None]}
    assert sandbox.run_code("import asyncio\nawait asyncio.sleep(0, 'late')").text == "late"
    assert sandbox.run_code("os.getenv('A')", envs={"A": "b"}).text == "b"
    assert sandbox.run_code("os.getenv('A', 'gone')").text == "gone"

    shown = sandbox.run_code("class Rich:\n def _repr_html_(self): return '<b>'\ndisplay(Rich())")
    assert [(each.html, each.is_main_result) for each in shown.results] == [("<b>", False)]
    error = sandbox.run_code("def divide():\n    return x / 0\ndivide()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "return x / 0" in error.traceback
    assert "space_worker" not in error.traceback
    assert sandbox.run_code("def (").error.name == "SyntaxError"
    assert sandbox.run_code("sys.exit(3)").error.name == "SystemExit"
    with pytest.raises(e2b.SandboxException, match="only Python"):
        sandbox.run_code("1", language="r")


def test_an_image_is_shown_though_its_library_was_probed_for_first(tenant):
    sandbox = Sandbox.create()
    sandbox.files.write("/lib/stand-in/PIL/Image.py", "class Image: __repr__ = lambda _: 'shown'")
    ran = sandbox.run_code("""
        import importlib.util, sys
        sys.path.append("/lib/stand-in")
        assert importlib.util.find_spec("PIL.Image")
        from PIL import Image
        Image.Image().show()
    """)
    assert ([each.text for each in ran.results], ran.error) == (["shown"], None)


def test_contexts(sandbox):
    with ThreadPoolExecutor() as threads:  # Each finds no kernel.
        first, second = threads.map(sandbox.create_code_context, ["/usr", None])
    sandbox.run_code("import os; x = 1", context=first)
    assert sandbox.run_code("os.getcwd()", context=first).text == "/usr"
    assert sandbox.run_code("x", context=second).error.name == "NameError"
    sandbox.restart_code_context(first)
    assert sandbox.run_code("x", context=first).error.name == "NameError"
    sandbox.remove_code_context(second)
    assert [each.id for each in sandbox.list_code_contexts()] == ["default", first.id]
    with pytest.raises(e2b.NotFoundException):
        sandbox.run_code("1", context=second)


def test_a_context_outlasts_an_interrupt_and_a_pause_but_not_its_process(sandbox):
    sandbox.run_code("import os, time; x = 1")
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("time.sleep(999)", timeout=0.3)
    assert sandbox.run_code("x").text == "1"
    sandbox.pause()
    assert sandbox.connect().run_code("x").text == "1"
    ended = sandbox.run_code("print('last words'); os._exit(7)")
    assert (ended.logs.stdout, "status 7" in ended.error.value) == (["last words\n"], True)
    assert sandbox.run_code("x").error.name == "NameError"


def test_the_templates_user_and_ipython(full):
    assert full.commands.run("whoami; pwd; sudo whoami").stdout == "user\n/home/user\nroot\n"
    assert full.files.write("file", "", user="root").path == "/root/file"
    assert full.run_code("%matplotlib inline\n!pwd").logs.stdout[-1].endswith("/home/user\n")
    frame = full.run_code("import pandas\npandas.DataFrame({'a': [1, None]})").results[0]
    assert (frame.data, "<table" in frame.html) == ({"a": [1, None]}, True)
    assert full.run_code("from PIL import Image\nImage.new('L', (2, 2)).show()").results[0].png


def test_charts(full):
    def chart_of(code):
        execution = full.run_code(f"import matplotlib.pyplot as plt\n{code}\nplt.show()")
        (figure,) = execution.results
        assert base64.b64decode(figure.png).startswith(b"\x89PNG")
        return figure.chart

    line = chart_of("plt.plot(['a', 'b'], [3, 4], label='up'); plt.ylabel('Time (s)')")
    assert (line.type, line.x_scale, line.y_unit) == ("line", "categorical", "s")
    assert [(each.label, each.points) for each in line.elements] == [("up", [("a", 3), ("b", 4)])]
    assert chart_of("plt.scatter([1], [2])").elements[0].points == [(1, 2)]
    for kind in ["bar", "barh"]:
        bars = chart_of(f"plt.{kind}(['a', 'b'], [3, 4])").elements
        assert [(bar.label, bar.value) for bar in bars] == [("a", 3), ("b", 4)]
    slices = chart_of("plt.pie([1, 3], labels=['a', 'b'])").elements
    assert [(each.label, each.angle) for each in slices] == [("a", 90), ("b", 270)]
    for upright in [True, False]:
        (box,) = chart_of(f"plt.boxplot([1, 2, 3, 4, 99], labels=['a'], vert={upright})").elements
        assert (box.label, box.min, box.median, box.max, box.outliers) == ("a", 1, 3, 4, [99])
    both = chart_of("figure, (a, b) = plt.subplots(2); figure.suptitle('Both'); a.plot([1, 2])")
    assert (both.title, [each.type for each in both.elements]) == ("Both", ["line", "unknown"])
