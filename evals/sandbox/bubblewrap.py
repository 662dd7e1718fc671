"""The bubblewrap command: an empty machine that holds only the system's programs and Python."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from hmaw.errors import InputError

UNSAFE = "HMAW_UNSAFE_NO_SANDBOX"
REMEDY = (
    "On Linux, install bubblewrap 0.8 or later (apt-get install bubblewrap) and allow it user namespaces. "
    f"To run such programs with full access to this machine, pass --unsafe-no-sandbox or set {UNSAFE}=1."
)

# Never a whole prefix: projects are kept in /usr/src, and a virtual environment may share its folder with one.
_OF_A_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "pyvenv.cfg")
_OF_THE_SYSTEM = ("/etc/alternatives", "/etc/ld.so.cache", "/usr/share/zoneinfo")
_SPARE_USERS = range(61184, 65520)  # Linux distributions give these ids to no person.


def is_switched_off() -> bool:
    return os.environ.get(UNSAFE) == "1"


def spare_user() -> int | None:
    """Choose a user to run as, if this process is root, because the kernel does not limit root's processes."""
    return secrets.choice(_SPARE_USERS) if os.getuid() == 0 else None


def command(readable: Mapping[str, Path], scratch_bytes: int) -> list[str]:
    """Return the words to put before a command. `readable` maps paths inside the sandbox to paths outside."""
    if not (bwrap := shutil.which("bwrap")):
        raise InputError(f"Programs from models and data sets run only in a sandbox, and there is none here.\n{REMEDY}")
    words = [bwrap, "--die-with-parent", "--new-session", "--hostname", "sandbox", "--cap-drop", "ALL"]
    words += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
    if os.getuid() == 0:  # Just enough to become the spare user.
        words += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    else:
        words += ["--unshare-user", "--disable-userns"]
    words += ["--proc", "/proc", "--dev", "/dev"]
    for folder in ("/tmp", "/dev/shm"):
        words += ["--perms", "1777", "--size", str(scratch_bytes), "--tmpfs", folder]
    system = [*_parts("/"), *_parts("/usr"), *_parts("/usr/local"), *map(Path, _OF_THE_SYSTEM)]
    shown = {str(path): path for path in [*system, *installation(sys.executable)] if path.exists()} | dict(readable)
    for inner, outer in sorted(shown.items()):
        words += ["--dir", os.path.dirname(inner), "--ro-bind", str(outer), inner]
    return [*words, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp", "--"]


def installation(python: str | Path) -> Iterator[Path]:
    """Yield the folders that an interpreter needs: its own, and those of its base interpreter."""
    python = Path(python).absolute()
    prefixes = {python.parents[1], python.resolve().parents[1]}
    if (settings := python.parents[1] / "pyvenv.cfg").exists():
        prefixes |= {Path(home).parent for home in re.findall(r"^home *= *(.+)", settings.read_text(), re.MULTILINE)}
    for prefix in prefixes:
        yield from _parts(prefix)


def _parts(prefix: str | Path) -> list[Path]:
    return [path for name in _OF_A_PREFIX if (path := Path(prefix, name)).exists()]
