"""Sphinx's settings. `make docs` builds the manual from the repository's own Markdown.

The source folder is the repository's root, so that one relative link serves both here and in a
repository viewer. `manual.py` adds what plain Markdown cannot say.
"""

import sys
from pathlib import Path

import perturb

sys.path.insert(0, str(Path(__file__).parent))

project = "perturb"
release = perturb.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "numpydoc",
    "sphinxarg.ext",
    "sphinx-mathjax-offline",
    "manual",
]

root_doc = "README"
include_patterns = ["*.md", "docs/**", "derivations/*.md", "perturb/data/sets/README.md"]
exclude_patterns = [".*", "out"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
smartquotes = False  # which would turn --option into a dash, and a prime into a quotation mark
highlight_language = "text"

default_role = "literal"
autodoc_typehints = "none"  # the docstrings give types with their shapes
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"perturb {release}"
html_static_path = ["manual.css"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
