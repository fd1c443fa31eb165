"""Views are named as text, so that a start imports only those that it shows."""

from importlib import import_module
from typing import Any


def load(name: str) -> Any:
    """The name is 'module:attribute', under gpuview.views."""
    module, _, attribute = name.partition(":")
    return getattr(import_module(f"gpuview.views.{module}"), attribute)
