"""Find the cheapest GPU deployment that serves an LLM within its SLOs.

The names in `__init__.pyi` are the public API. Every subpackage is private.
"""

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """Names are imported on first use, so that `planner --help` loads neither numpy nor CP-SAT.
    So is their loader, as nothing may take time before `__main__` provides for Ctrl-C."""
    import lazy_loader

    find, listing, names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=find, __dir__=listing, __all__=names)
    return names if name == "__all__" else find(name)


def __dir__() -> object:
    return __getattr__("__all__")
