"""Run the notebooks, and store their outputs so that they read on a code host.

    python run.py renew                                  all of them
    python run.py renew notebooks/1-sweeping-n.ipynb     only these

Interactive plots become small pictures, which takes Chrome or Chromium.
"""

import base64
import io
import os
import sys
from pathlib import Path

import kaleido
import nbformat
from nbclient import NotebookClient
from PIL import Image

FOLDER = Path(__file__).resolve().parent
PLOT = "application/vnd.plotly.v1+json"
WIDTH, COLOURS = 900, 256


def picture(figure: dict) -> str:
    size = {"width": WIDTH, "height": figure["layout"].get("height", 420)}
    drawn = kaleido.calc_fig_sync(figure, opts={"format": "png", **size})
    smaller = io.BytesIO()
    image = Image.open(io.BytesIO(drawn)).convert("RGB")
    image.quantize(COLOURS, Image.Quantize.MAXCOVERAGE).save(smaller, "png", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


def static(outputs: list) -> list:
    """Plots become pictures, and the script that would draw them is left out."""
    kept = []
    for output in outputs:
        data = output.get("data", {})
        if PLOT in data:
            output.data = {"image/png": picture(data[PLOT])}
        elif "<script" in data.get("text/html", ""):
            continue
        kept.append(output)
    return kept


def renew(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    beside = {"metadata": {"path": path.parent}}
    NotebookClient(notebook, resources=beside, record_timing=False, coalesce_streams=True).execute()
    notebook.metadata.language_info = {"name": "python"}  # and not this computer's version
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = static(cell.outputs)
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1024} KiB")


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = str(FOLDER.parent)  # The notebooks import this checkout.
    kaleido.start_sync_server(mathjax=False)  # One browser draws them all, and fetches nothing.
    for path in list(map(Path, sys.argv[1:])) or sorted(FOLDER.glob("*.ipynb")):
        renew(path)
