"""The code interpreter, through its official SDKs."""

import base64

import pytest

from support.e2b import interpreter_packages, node, pointed_at

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def sdk(make_module_daemon):
    import e2b_code_interpreter

    daemon = make_module_daemon()
    daemon.cli("template", "interpreter", "--packages", interpreter_packages(), timeout=1800)
    with pointed_at(daemon):
        yield e2b_code_interpreter


@pytest.fixture(scope="module")
def box(sdk):
    with sdk.Sandbox.create(timeout=3600, envs={"WHO": "sandbox"}, request_timeout=600) as made:
        yield made


def test_javascript():
    node("interpreter.js")


def test_the_kernel_is_warm_and_keeps_state(box):
    assert box.run_code("import sys; {'pandas', 'matplotlib'} <= set(sys.modules)").text == "True"
    logs = box.run_code("x = 'kept'; print('out'); print('err', file=sys.stderr)").logs
    assert (logs.stdout, logs.stderr) == (["out\n"], ["err\n"])
    assert box.run_code("x").text == "kept"


def test_errors(box):
    error = box.run_code("raise KeyError('lost')").error
    assert (error.name, error.value) == ("KeyError", "'lost'")
    assert "Cell In" in error.traceback


def test_variables_of_the_sandbox_and_of_one_cell(box):
    assert box.run_code("import os; os.environ['E2B_SANDBOX_ID']").text == box.sandbox_id
    code = "import os; os.environ['WHO']"
    assert box.run_code(code, envs={"WHO": "cell"}).text == "cell"
    assert box.run_code(code).text == "sandbox"


def test_rich_results(box):
    (plot,) = box.run_code("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()").results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG")
    (table,) = box.run_code("import pandas; pandas.DataFrame({'a': [1.5, None]})").results
    assert table.data == {"a": [1.5, None]}
    assert "<table" in table.html


def test_a_timeout_interrupts_the_cell(sdk, box):
    box.run_code("y = 1")
    with pytest.raises(sdk.TimeoutException):
        box.run_code("import time; time.sleep(3600)", timeout=3)
    assert box.run_code("y").text == "1"


def test_sandboxes_do_not_share_random_numbers(sdk, box):
    code = "import numpy, random; print(random.random()); print(numpy.random.rand())"
    with sdk.Sandbox.create() as other:
        ours, theirs = ("".join(each.run_code(code).logs.stdout).split() for each in (box, other))
    assert len({*ours, *theirs}) == 4


def test_contexts(sdk, box):
    with pytest.raises(sdk.SandboxException, match="no kernel for cobol"):
        box.create_code_context(language="cobol")
    context = box.create_code_context(cwd="/tmp")
    assert box.run_code("import os; z = os.getcwd(); z", context=context).text == "/tmp"
    assert box.run_code("z").error.name == "NameError"
    box.restart_code_context(context)
    assert box.run_code("z", context=context).error.name == "NameError"
    assert box.run_code("import os; os._exit(1)", context=context).error.name == "DeadKernelError"
    box.remove_code_context(context)
    assert context.id not in [each.id for each in box.list_code_contexts()]
