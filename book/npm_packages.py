"""The JavaScript that the book serves, fetched from npm's registry and never committed."""

import base64
import hashlib
import io
import os
import re
import tarfile
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tunelab.errors import FileError
from tunelab.results.files import replacing

PUBLIC_REGISTRY = "https://registry.npmjs.org"
_TIMEOUT_S = 60


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    sha512: str  # of its archive, as the registry's `dist.integrity` gives it
    files: tuple[str, ...]  # those that the book serves

    @property
    def archive(self) -> str:
        return f"{self.name}-{self.version}.tgz"

    def matches(self, content: bytes) -> bool:
        return hashlib.sha512(content).digest() == base64.b64decode(self.sha512)


PYODIDE = Package(
    "pyodide",
    "314.0.8",
    "74Wq1kXOC+CCEzAfxuRAO701nAcCMLjf8NrwvWpu8S41dVMXwXmLQ05dYB+F4e46AdnGo0oq7YHSVUpHsoarLQ==",
    (
        "pyodide.mjs",
        "pyodide.asm.mjs",
        "pyodide.asm.wasm",
        "pyodide-lock.json",
        "python_stdlib.zip",
        "package.json",  # names its licence and its source
    ),
)
CHART_JS = Package(
    "chart.js",
    "4.6.4",
    "gY/VvLgTTN1lLn3CPDjkaNp3SGj8rYbE0mQy3DAGJO4Gi8wyRz3045j8srUntjZpJCwErHBJ/bww1X9OGnZdAQ==",
    ("dist/chart.umd.min.js", "LICENSE.md"),
)


def unpack(package: Package, cache: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    with tarfile.open(fileobj=io.BytesIO(_archive(package, cache))) as archive:
        for name in package.files:
            member = archive.extractfile(f"package/{name}")
            assert member
            (folder / Path(name).name).write_bytes(member.read())


def registry() -> str:
    """As npm finds it: in the environment, then this folder's .npmrc, then the user's."""
    variables = {name.lower(): value for name, value in os.environ.items()}
    if address := variables.get("npm_config_registry"):
        return address
    users = Path(variables.get("npm_config_userconfig") or "~/.npmrc").expanduser()
    for file in filter(Path.is_file, (Path(".npmrc"), users)):
        settings = file.read_text(encoding="utf-8-sig", errors="replace")
        if found := re.findall(r"""(?m)^\s*registry\s*=\s*["']?([^\s"']+)""", settings):
            return os.path.expandvars(str(found[-1]))
    return PUBLIC_REGISTRY


def _archive(package: Package, cache: Path) -> bytes:
    saved = cache / package.archive
    if saved.is_file() and package.matches(content := saved.read_bytes()):
        return content
    way_out = f"Name another registry in NPM_CONFIG_REGISTRY, or put the file in {cache}."
    address = f"{registry().rstrip('/')}/{package.name}/-/{package.archive}"
    if not re.match(r"https?://[^@/]+/", address):
        raise FileError(f"npm's registry must be an http(s) address with no password. {way_out}")
    try:
        with urlopen(address, timeout=_TIMEOUT_S) as reply:
            content = bytes(reply.read())
    except (OSError, HTTPException) as error:
        raise FileError(f"Cannot fetch {address}: {error}. {way_out}") from None
    if not package.matches(content):
        raise FileError(f"{address} does not have the checksum that the book pins. {way_out}")
    with replacing(saved) as scratch:
        scratch.write_bytes(content)
    return content
