"""What runs first in the sandbox: it gives up its privileges, and then runs the job in the file that it is given.

It is passed to Python as text, and imports only the standard library. It never learns what result is expected.
"""

import marshal
import os
import sys
from typing import Any


def confine(job: dict[str, Any]) -> None:
    import resource

    if job["user"]:
        for stream, mode in enumerate([0o444, 0o222, 0o222]):
            os.fchmod(stream, mode)  # So that the new user can open /dev/stdin and /dev/stdout.
        os.setgroups([])
        os.setgid(job["user"])
        os.setuid(job["user"])
    limits = {
        resource.RLIMIT_AS: job["memory"],
        resource.RLIMIT_FSIZE: job["memory"],
        resource.RLIMIT_NPROC: job["processes"],
        resource.RLIMIT_CORE: 0,
    }
    for kind, wanted in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(kind, (limit, limit))


def load(job: dict[str, Any], name: str) -> dict[str, Any]:
    """Run the program as the module `name`, and return what it defined."""
    module = sys.modules[name] = type(sys)(name)
    exec(job["prelude"], vars(module))
    exec(compile(job["code"], "<program>", "exec"), vars(module))
    return vars(module)


def call(job: dict[str, Any]) -> None:
    """Write what the function returns as JSON. What it prints goes to standard error, where it is not a result."""
    import json

    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)
        names, (owner, _, name) = load(job, "program"), job["function"].rpartition(".")
        if (owner or name) not in names:
            raise NameError(f"the program does not define {owner or name}")
        function = getattr(names[owner](), name) if owner else names[name]
        json.dump([function(*job["args"], **job["kwargs"])], results, default=plain)


def plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)  # NumPy's numbers and arrays have it.


def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """Print an uncaught exception without the frames of this file."""
    while trace and trace.tb_frame.f_code.co_filename == "<string>":
        trace = trace.tb_next
    sys.__excepthook__(kind, error.with_traceback(trace), trace)


def main() -> None:
    with open(sys.argv.pop(), "rb") as file:
        job = marshal.load(file)
    if job["confined"]:
        confine(job)
    if job["folder"]:
        import shutil

        os.chdir(shutil.copytree(job["folder"], "work", symlinks=True))
    os.write(2, job["greeting"])
    sys.excepthook = report
    sys.set_int_max_str_digits(0)
    if job["function"]:
        call(job)
    else:
        load(job, "__main__")


if __name__ == "__main__":
    main()
