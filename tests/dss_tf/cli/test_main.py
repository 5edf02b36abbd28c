import re
import runpy
import shutil

import pytest

from dss_tf.cli.main import app
from tests.helpers import ROOT, run_command, run_python


def test_help_and_the_generators_do_not_load_keras():
    script = "import sys, dss_tf.cli.main, data_gen.poisson, data_gen.acpf"
    assert run_python("-c", script + "; print('keras' in sys.modules)").stdout == "False\n"


@pytest.mark.slow
def test_evaluate_prints_figures_and_no_start_up_noise(poisson_folder):
    result = run_python(
        "-c",
        "from dss_tf.cli.main import main; main()",
        "evaluate",
        "poisson",
        poisson_folder,
        TF_CPP_MIN_LOG_LEVEL="3",
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert float(re.search(r"correlation u\s+(\S+)", result.stdout)[1]) > 0.999


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate case14 {data}", "model is for the power_flow problem, but .* holds poisson"),
        ("evaluate poisson nowhere", "no dataset folder nowhere"),
        ("export nothing out", "nothing does not exist"),
        ("train", "Name the dataset"),
        ("train {data} --minutes 0", "`minutes` must be positive"),
        ("train {data} --preset slow", "Unknown preset"),
        ("train {data} --resume", "run.json is missing"),
    ],
)
def test_errors_are_one_line(command, message, poisson_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_command(app, *command.format(data=poisson_folder).split()) == 1
    assert re.fullmatch(f"Error: .*{message}.*\n", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_the_readmes_example_runs(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    result = run_python("-c", example, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) < 0.01
    assert (tmp_path / "solve.png").stat().st_size > 10_000


PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text()]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_examples_run(page, poisson_folder, tmp_path, monkeypatch):
    shutil.copytree(poisson_folder, tmp_path / "data" / "poisson500")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert any("assert " in example for example in examples)  # The page checks its own result.
    (tmp_path / "examples.py").write_text("\n".join(examples))
    runpy.run_path("examples.py")


def test_the_manuals_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
