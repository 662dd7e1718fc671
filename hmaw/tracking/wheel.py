"""The installed hmaw as a wheel, for a logged model to carry. No package index has it.

An installed package has no build files, so no build tool could make this.
"""

import base64
import hashlib
import zipfile
from importlib import import_module, metadata
from pathlib import Path

PACKAGES = ("hmaw", "hmaw.evals", "hmaw.optimizers")  # In a checkout, each has a folder of its own.
SUFFIXES = (".py", ".csv", ".yaml", ".typed")
WHEEL = "Wheel-Version: 1.0\nGenerator: hmaw\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path) -> Path:
    installed = metadata.distribution("hmaw")
    info = f"hmaw-{installed.version}.dist-info"
    files = _sources()
    files[f"{info}/WHEEL"] = WHEEL.encode()
    files[f"{info}/entry_points.txt"] = (installed.read_text("entry_points.txt") or "").encode()
    facts = [f"Name: hmaw\nVersion: {installed.version}\nRequires-Python: {installed.metadata['Requires-Python']}"]
    facts += [f"Requires-Dist: {each}" for each in installed.requires or () if "extra ==" not in each]
    files[f"{info}/METADATA"] = "\n".join(["Metadata-Version: 2.1", *facts, ""]).encode()
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    path = folder / f"hmaw-{installed.version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def _sources() -> dict[str, bytes]:
    files = {}
    for package in PACKAGES:
        root = Path(import_module(package).__path__[0])
        for file in sorted(root.rglob("*")):
            if file.suffix in SUFFIXES:
                files[f"{package.replace('.', '/')}/{file.relative_to(root).as_posix()}"] = file.read_bytes()
    return files


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
