"""How to start one of our own modules as a process: with its starter's packages, and none of the project's files."""

import contextlib
import os
import sys

FOLDERS_VARIABLE = "GRAPHFEED_PROJECT_FOLDERS"  # for the user's code alone
_HERE = os.path.dirname(os.path.abspath(__file__))
_OUR_PACKAGES = ("graphfeed_common", "graphfeed_protos", "graphfeed_server")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_INSTALLED = {"site-packages", "dist-packages"}
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")  # they would bind it again


def command_for(module: str) -> list[str]:
    return [sys.executable, os.path.join(_HERE, "boot.py"), module]


def own_environment() -> dict[str, str]:
    projects = [folder for folder in _project_folders() if not holds_packages(folder)]
    hidden = set(map(os.path.realpath, projects))
    path = [os.path.abspath(entry) for entry in sys.path if entry and os.path.realpath(entry) not in hidden]
    path += filter(holds_packages, _project_folders())
    path.sort(key=lambda entry: entry != _STANDARD_LIBRARY and os.path.basename(entry) != "lib-dynload")
    kept = {name: value for name, value in os.environ.items() if name not in _BINDING_VARIABLES}
    return kept | {"PYTHONPATH": os.pathsep.join(path), FOLDERS_VARIABLE: os.pathsep.join(projects)}


def is_installed(path: str) -> bool:
    """Python's own, or a package's."""
    return f"{path}/".startswith(f"{_STANDARD_LIBRARY}/") or not _INSTALLED.isdisjoint(path.split("/"))


def holds_packages(folder: str) -> bool:
    """Then we cannot do without it, as after `pip install --target .`."""
    is_ours = any(os.path.isfile(os.path.join(folder, name, "__init__.py")) for name in _OUR_PACKAGES)
    return is_ours or os.path.basename(folder) in _INSTALLED or folder == _STANDARD_LIBRARY


def _project_folders() -> list[str]:
    """The working directory, and the folder that Python put on the path for the running script."""
    folders = []
    with contextlib.suppress(OSError):
        folders.append(os.getcwd())
    main = sys.modules.get("__main__")
    if script := getattr(main, "__file__", None):
        home = os.path.realpath(script)
        for _ in getattr(getattr(main, "__spec__", None), "name", "").split("."):  # `python -m` starts further up
            home = os.path.dirname(home)
        if home in map(os.path.realpath, filter(None, sys.path)):
            folders.append(home)
    return list(dict.fromkeys(folders))
