"""How the UI uses Textual."""

import ast
import inspect
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import textual

import gpuview.ui

UI = Path(gpuview.ui.__file__).parent
MODULES = [
    import_module(".".join(("gpuview", "ui", *path.relative_to(UI).with_suffix("").parts)))
    for path in UI.rglob("*.py")
    if path.stem != "__init__"
]
# Each has a comment that says why. Without it, the test that is named here fails.
ALLOWED = {
    ("BaseApp", "_handle_exception"),  # test_a_crash_report_shows_no_variables
    ("BaseApp", "_driver"),  # test_news_reaches_the_terminal_itself
}


def private_names(source):
    """Those that the code defines, or uses as attributes."""
    nodes = list(ast.walk(ast.parse(source)))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {
        node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def test_no_private_name_of_textual_is_used_or_overridden():
    textuals, found = cache(lambda base: private_names(inspect.getsource(base))), set()
    for module in MODULES:
        for name, cls in vars(module).items():
            if inspect.isclass(cls) and cls.__module__ == module.__name__:
                bases = [
                    base
                    for base in cls.__mro__
                    if base.__module__.startswith(f"{textual.__name__}.")
                ]
                ours = private_names(inspect.getsource(cls))
                found |= {(name, each) for base in bases for each in ours & textuals(base)}
    assert found == ALLOWED


def test_no_private_module_of_textual_is_imported():
    sources = [inspect.getsource(module) for module in MODULES]
    imported = {
        name for source in sources for name in re.findall(r"from (textual\S*) import", source)
    }
    assert imported and not [name for name in imported if "._" in name]
