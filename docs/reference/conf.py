"""Sphinx's settings for `make reference`."""

project = "stgraph_kd"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
default_role = "code"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_custom_sections = [("Shapes", "notes_style")]
html_theme_options = {"page_width": "1100px", "sidebar_width": "280px"}
