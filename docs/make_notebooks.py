"""Run notebooks in place, and keep the pictures of their widgets for viewers such as GitHub.

usage: python docs/make_notebooks.py notebooks/*.ipynb
"""

import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

VIEW = "application/vnd.jupyter.widget-view+json"
# These styles hide a widget's picture or its view, whichever is not needed.
STAND_IN = re.compile(r'<style>.*?</style>\s*<div class="nnkit-saved-\w+">', re.DOTALL)
# A progress bar is drawn after a carriage return, and ends by drawing blanks over itself.
PROGRESS = re.compile(r"\r[^\n]*\r")
# A warning names the temporary file of its cell.
CELL_FILE = re.compile(r"^\S*ipykernel_\d+\S*\.py:\d+: ", re.MULTILINE)


def still(outputs):
    for output in outputs:
        data = output.get("data", {})
        if "text/html" in data:
            data["text/html"] = STAND_IN.sub("<div>", data["text/html"])
        if "text" in output:
            output.text = CELL_FILE.sub("", PROGRESS.sub("", output.text))
        if VIEW not in data and output.get("text") != "":
            yield output


def joined(outputs):
    """With each run of printed pieces as one, since a bar arrives in many."""
    merged = []
    for output in outputs:
        if merged and "text" in output and merged[-1].get("name") == output.name:
            merged[-1].text += output.text
        else:
            merged.append(output)
    return merged


def main(*paths):
    for path in map(Path, paths):
        notebook = nbformat.read(path, as_version=4)
        metadata = dict(notebook.metadata)
        NotebookClient(notebook, record_timing=False).execute(cwd=path.parent)
        notebook.metadata = metadata
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.outputs = list(still(joined(cell.outputs)))
        nbformat.write(notebook, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
