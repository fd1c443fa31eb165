import gc
import os
import site
import sys


def main() -> None:
    gc.disable()  # imports make no garbage, and collecting meanwhile costs a fifth of the start
    _leave_out_pythonpath()
    from gpuview import cli

    gc.freeze()
    cli.main()


def _leave_out_pythonpath() -> None:
    """Takes the folders of PYTHONPATH off the import path, unless gpuview is installed in one.

    The variable itself stays, for the programs that gpuview starts.
    """
    if named := os.environ.get("PYTHONPATH"):
        library = os.path.dirname(os.__file__)
        own = {library, os.path.join(library, "lib-dynload"), *site.getsitepackages()}
        foreign = set(map(os.path.abspath, named.split(os.pathsep))) - own
        if os.path.dirname(os.path.dirname(__file__)) not in foreign:
            sys.path[:] = [folder for folder in sys.path if folder not in foreign]


if __name__ == "__main__":
    main()
