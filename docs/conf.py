"""Settings for Sphinx. `make docs` builds the site."""

import sys
from importlib.metadata import version as version_of
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))

project = "pykernels"
release = version_of(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_pages"]
html_theme = "furo"

myst_heading_anchors = 3
default_role = "literal"
highlight_language = "text"
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "alphabetical"
napoleon_use_ivar = True
