"""Runs a program, and every Python that it starts, with Tote in place of FBGEMM."""

import os
import sys

from tote.compat._finder import STAND_IN

USAGE = """usage: python -m tote.compat SCRIPT [ARGUMENT...]
       python -m tote.compat -m MODULE [ARGUMENT...]
       python -m tote.compat -c CODE [ARGUMENT...]

Runs a program as python would, with `import fbgemm_gpu` giving Tote, in its workers too."""


def main(arguments: list[str]) -> None:
    """Replaces this process by a Python that runs the program with Tote's fbgemm_gpu on its
    path.
    """
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")):
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    if sys.flags.ignore_environment:
        sys.exit("tote.compat works through PYTHONPATH; run python without -E and -I")
    paths = [str(STAND_IN), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # A new interpreter gives the program its own __main__, path, tracebacks and exit status.
    start = sys.orig_argv[1 : -len(arguments)]
    options = start[:-2] if start[-2:-1] == ["-m"] else start[:-1]
    os.execv(sys.executable, [sys.executable, *options, *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
