"""Sphinx configuration. From the repository root: sphinx-build -W -c docs . build/site"""

import shutil
import tomllib
from pathlib import Path

project = "svmqp"
pyproject_text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
release = tomllib.loads(pyproject_text)["project"]["version"]
extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

# The source directory is the repository root, so the same relative links work built and unbuilt.
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build", "docs/templates"]
templates_path = [str(Path(__file__).with_name("templates"))]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
smartquotes = False  # Quoted parameter values must stay valid Python.
nb_execution_mode = "off"
autodoc_typehints = "none"
numpydoc_show_class_members = False
autosummary_context = {
    # Methods without an underscore that other layers call, but that are not public.
    "internal_methods": [
        *("apply_result", "build_pairs", "build_specification", "compute_leading_block"),
        *("require_whole", "sum_per_row", "to_signed"),
    ],
    "classes_without_methods": ["Drawing", "ModelFileError", "NotSeparableError"],
}

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["site.css"]

SIDEBAR_SECTIONS = {
    "Guide": "estimators scikit-learn tuning certificate losses constraints scale plots notebooks",
    "Files and deployment": "files deployment libsvm command",
    "Reference": "reference method references benchmarks benchmark-results",
    "Project": "../CHANGELOG ../CONTRIBUTING",
}


def format_toctree(pages, option):
    return "\n\n```{toctree}\n:hidden:\n" + f"{option}\n\n" + "\n".join(pages) + "\n```\n"


def append_toctrees(app, page, source):
    """Add the navigation here, so that the Markdown files contain no directives."""
    if page == root_doc:
        for caption, names in SIDEBAR_SECTIONS.items():
            source[0] += format_toctree(
                [f"docs/{n}" for n in names.split()], f":caption: {caption}"
            )
    elif page == "docs/notebooks":
        source[0] += format_toctree(["../notebooks/*"], ":glob:")


def copy_index_page(app, exception):
    if exception is None and app.builder.format == "html":
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", append_toctrees)
    app.connect("build-finished", copy_index_page)
