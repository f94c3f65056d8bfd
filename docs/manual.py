"""What Sphinx adds to the Markdown, which stays plain so that a repository viewer can show it.

The contents come from the README's table of pages, a page for each public name from its docstring,
and a page for each command from the parser.
"""

import argparse
import inspect
import re
import shutil
from pathlib import Path

from docutils import nodes

import perturb
from perturb.cli.options import make_parser

DOCS = Path(__file__).parent
GENERATED = DOCS / "generated"
PUBLIC = {name: getattr(perturb, name) for name in perturb.__all__} | {
    f"edits.{name}": getattr(perturb.edits, name) for name in perturb.edits.__all__
}
# Methods that only the package calls, or that mean what they mean on a base class.
UNLISTED = {"terms", "get_params", "set_params", "edit_train", "edit_new", "apply"}


def commands():
    (action,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return list(action.choices)


def methods(cls):
    """The methods and properties that perturb gives `cls`, less those among its attributes."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("perturb.")]
    entries = re.findall(r"^(\w.*) : ", inspect.getdoc(cls), re.MULTILINE)
    listed = ", ".join(entries).split(", ")
    found = {
        name: None
        for base in ours
        for name, member in vars(base).items()
        if (name == "__call__" or not name.startswith("_"))
        and hasattr(member, "__get__")
        and not re.fullmatch(r"set_\w+_request", name)
    }
    hidden = set(listed) | (set() if cls is perturb.edits.Edit else UNLISTED)
    return [name for name in found if name not in hidden]


def is_result(cls):
    """Whether only perturb makes such objects, so that the constructor is not public."""
    return "Attributes\n" in cls.__doc__ and "Parameters\n" not in cls.__doc__


def titled(title, body):
    return f"{title}\n{'=' * len(title)}\n\n{body}"


def api_page(name, thing):
    if not inspect.isclass(thing):
        return titled(name, f".. autofunction:: perturb.{name}\n")
    members = "".join(
        f"\n   .. auto{'method' if callable(getattr(thing, member)) else 'property'}:: {member}\n"
        for member in methods(thing)
    )
    return titled(name, f".. autoclass:: perturb.{name}\n{members}")


def command_page(name):
    options = {"module": "perturb.cli.options", "func": "make_parser", "prog": "perturb"}
    options |= {"path": name, "nodefault": ""}
    lines = "".join(f"   :{key}: {value}\n" for key, value in options.items())
    return titled(f"perturb {name}", f".. argparse::\n{lines}")


def write_pages(app):
    shutil.rmtree(GENERATED, ignore_errors=True)
    GENERATED.mkdir()
    pages = {name: api_page(name, thing) for name, thing in PUBLIC.items()}
    pages |= {f"perturb-{name}": command_page(name) for name in commands()}
    for name, text in pages.items():
        (GENERATED / f"{name}.rst").write_text(text, encoding="utf-8")


def toctree(entries, caption=None):
    options = ":hidden:\n" + (f":caption: {caption}\n" if caption else "")
    return "\n```{toctree}\n" + options + "\n".join(["", *entries]) + "\n```\n"


def linked_pages(text):
    return [f"{title} <{page}>" for title, page in re.findall(r"\[([^]]+)\]\((\S+)\.md\)", text)]


def add_contents(app, page, source):
    """A page that is in none of these lists draws a warning, and so fails the build."""
    text = source[0]
    if page == "README":
        for part, links in re.findall(r"^\| (\w[^|]*) \| (\[.*) \|$", text, re.MULTILINE):
            text += toctree(linked_pages(links), part)
    elif page == "docs/reference":
        names = dict.fromkeys(re.findall(r"`([\w.]+)`", text))
        text += toctree(f"generated/{name}" for name in names if name in PUBLIC)
    elif page == "docs/studies":
        text += toctree(f"generated/perturb-{name}" for name in commands())
    elif page == "derivations/README":
        text += toctree(linked_pages(text.partition("|")[2]))
    elif page == "docs/tables":
        text += toctree(["../perturb/data/sets/README"])
    source[0] = text


def escape_markup(app, what, name, thing, options, lines):
    """reStructuredText would take the norm |x| for a substitution, and "prefix_" for a link."""
    code_or_mark = re.compile(r'(`+[^`]*`+)|\||_(?=")')
    lines[:] = [code_or_mark.sub(lambda m: m[1] or "\\" + m[0], line) for line in lines]


def public_signature(app, what, name, thing, options, signature, returns):
    if what == "class" and is_result(thing):
        return "", None
    return signature and (re.sub(r", _\w+=\w+", "", signature), returns)


def link_result(app, what, name, thing, options, lines):
    """Put the type under "Returns" in code type, so that it is linked."""
    lines[:] = [f"`{line}`" if line in PUBLIC else line for line in lines]


def link_names(app, doctree, page):
    """Link each public name and command in code type to its page."""
    targets = {name: name for name in PUBLIC}
    targets |= {f"perturb {name}": f"perturb-{name}" for name in commands()}
    for literal in list(doctree.findall(nodes.literal)):
        name = literal.astext().partition("(")[0]
        target = f"docs/generated/{targets.get(name)}"
        place = (
            literal.parent.parent if isinstance(literal.parent, nodes.inline) else literal.parent
        )
        is_free = not isinstance(place, nodes.reference | nodes.title)
        if name in targets and is_free and target != page:
            address = app.builder.get_relative_uri(page, target)
            literal.replace_self(
                nodes.reference("", "", literal.deepcopy(), refuri=address, internal=True)
            )


def write_index(app, error):
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("source-read", add_contents)
    app.connect("autodoc-process-docstring", escape_markup)
    app.connect("autodoc-process-docstring", link_result, priority=100)
    app.connect("autodoc-process-signature", public_signature, priority=100)
    app.connect("doctree-resolved", link_names)
    app.connect("build-finished", write_index)
