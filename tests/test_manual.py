"""The examples of the manual and the notebooks run, and the README's figures are current."""

import os
import re
import shlex

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

README = (ROOT / "README.md").read_text("utf-8")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)
WITH_EXAMPLES = [page for page in PAGES if "```sh" in page.read_text("utf-8")]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, moesim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran, result, line, whole = 0, None, "", page.read_text("utf-8")
    for file, language, text in BLOCK.findall(whole):
        is_after_command = f"```\n\n```text\n{text}" in whole
        if file:
            (tmp_path / file).write_text(text, "utf-8")
        elif language == "text" and is_after_command:  # the start of what the command printed
            assert result.out.startswith(text), line
        elif language == "python":
            exec(text, {})
        elif language == "sh" and text != "python run.py test\n":
            for line in text.replace("python run.py", "moesim").splitlines():
                result = moesim(*shlex.split(line)[1:])
                assert (result.status, '{"error"' in result.out) == (0, False), line
                ran += 1
    assert ran


def test_the_readmes_accuracy_is_the_accuracy_pages():
    page = (ROOT / "docs" / "accuracy.md").read_text("utf-8")
    rows = re.findall(
        r"^\| [A-Z].*? \| (\d+) \| (\d+%) \((.*)\) \| (.*%) \|$", README, re.MULTILINE
    )
    assert len(rows) == 9
    for rigs, *figures in rows:
        assert re.search(rf"\| {rigs} \| \d+ \| {re.escape(' | '.join(figures))} \|", page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_run_and_draw(path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": path.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    kinds = {kind for output in outputs for kind in output.get("data", {})}
    assert {"text/html", "application/vnd.plotly.v1+json"} <= kinds
    plots = [o["data"] for o in outputs if "application/vnd.plotly.v1+json" in o.get("data", {})]
    assert all("text/html" in plot for plot in plots)  # which is what an export keeps


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_are_stored_to_be_read_on_a_code_host(path):
    """`python run.py renew` makes them so."""
    text = path.read_text("utf-8")
    cells = [cell for cell in nbformat.reads(text, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert "image/png" in text
    assert len(text) < 400_000
    assert not re.search(r"<script|vnd\.plotly|\"stderr\"|/(home|tmp|Users)/|[A-Z]:\\\\[A-Z]", text)
