"""The manual's examples and the notebooks run, and the manual matches the code."""

import ast
import inspect
import re
import shlex
from pathlib import Path

import matplotlib
import nbformat
import pytest
from matplotlib import pyplot

import jitl
from jitl.cli import main

ROOT = Path(__file__).parent.parent
PAGES = {page: page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
LAYERS = [
    "atomic extras progress",
    "core",
    "runtime",
    "data",
    "estimators",
    "tuning",
    "weighting neural blend",
    "shift rivals",
    "files plots datasets",
    "cli __main__",
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.slow
@pytest.mark.filterwarnings("error", "default:Left out")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_examples_run_without_a_warning(page):
    for code in blocks(page, "python"):
        exec(code, {})
    lines = [
        line for line in "".join(blocks(page, "sh")).splitlines() if line.startswith("jitl ") and "demo" not in line
    ]
    if lines:
        # This makes the files that the commands read.
        exec(blocks(ROOT / "docs/command-line.md", "python")[0], {})
    for line in lines:
        main(shlex.split(line, comments=True)[1:])


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_without_a_warning(path):
    notebook, names = nbformat.read(path, 4), {}
    nbformat.validate(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            exec(cell.source, names)


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!http)([^)]+)\)", text):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page.resolve()
            assert target.exists(), (page.name, link)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], link


def test_the_reference_has_every_name_and_parameter():
    reference = PAGES[ROOT / "docs/api.md"]
    for name in jitl.__all__:
        assert f"`{name}`" in reference
        if callable(getattr(jitl, name)) and name not in ("SweepResult", "TransferReport"):
            listed = re.search(rf"\[`{name}`\]\S+ \| `(.*?)`", reference)[1]
            assert re.findall(r"(?:^|, )\**([a-zA-Z_]+)", listed) == list(
                inspect.signature(getattr(jitl, name)).parameters
            )


def test_imports_point_down_the_layers():
    height = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
    for path in set(ROOT.glob("jitl/**/*.py")) - {ROOT / "jitl/__init__.py"}:
        own = height[path.relative_to(ROOT).parts[1].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jitl"):
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert height.get(name, 0 if name == "__version__" else height["shift"]) <= own, (path, name)
