"""Packages of any Debian release and processor, without root and without touching the system's own apt state."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mobilepack.core.errors import NotRun
from mobilepack.core.process import run_tool

MIRROR_VARIABLE = "MOBILEPACK_DEBIAN_MIRROR"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# The system's proxy and credentials still apply. Its hooks do not: they act on the system's own state.
_CONFIGURATION = """\
#clear APT::Update::Pre-Invoke; #clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures; #clear APT::Default-Release; #clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::Contents-deb; #clear Acquire::IndexTargets::deb::CNF;
APT::Architecture "{arch}"; APT::Architectures {{ "{arch}"; }};
APT::Install-Recommends "false"; APT::Update::Error-Mode "any"; APT::Sandbox::User "root";
Acquire::Languages "none"; Acquire::Retries "3"; Debug::NoLocking "true";
Dir::Etc::SourceList "{state}/sources.list"; Dir::Etc::SourceParts "{state}/none";
Dir::Etc::Preferences "{state}/status"; Dir::Etc::PreferencesParts "{state}/none";
Dir::State "{state}"; Dir::State::Lists "{state}/lists"; Dir::State::status "{state}/status";
Dir::Cache "{state}"; Dir::Cache::Archives "{state}/archives"; Dir::Cache::pkgcache "pkgcache.bin";
Dir::Log "{state}";
"""


@dataclass(frozen=True)
class Archive:
    """One release of Debian. Downloads last as long as the `archive` block that gave this."""

    state: Path

    def with_dependencies(self, packages: Sequence[str]) -> list[Path]:
        self.apt("install", "--download-only", "--yes", *packages)
        return sorted((self.state / "archives").glob("*.deb"))

    def binary(self, package: str) -> Path:
        self.apt("download", package)
        return next(self.state.glob(f"{package}_*.deb"))

    def unpack_sources(self, folders: dict[str, Path]) -> None:
        """Each package's upstream tarball, without Debian's patches, which swap in shared system libraries."""
        self.apt("source", "--download-only", "--only-source", *folders)
        for package, folder in folders.items():
            folder.mkdir(parents=True)
            tarball = next(
                path for path in self.state.glob(f"{package}_*.orig.tar.*") if path.suffix != ".asc"
            )
            run_tool(
                ["tar", "-xf", tarball, "-C", folder, "--strip-components=1", "--no-same-owner"],
                failure=f"Debian's source of {package} could not be unpacked",
            )

    def apt(self, *arguments: str) -> None:
        run_tool(
            ["apt-get", "-qq", "-c", self.state / "apt.conf", *arguments],
            cwd=self.state,
            failure=f"Debian's packages could not be fetched. Check the network, or set {MIRROR_VARIABLE}",
        )


@contextmanager
def archive(release: str, arch: str, sources: bool = False) -> Iterator[Archive]:
    if not (shutil.which("apt-get") and _KEYRING.exists()):
        raise NotRun(
            "This takes packages from Debian, so it needs apt-get and Debian's keys. On Ubuntu: "
            "apt-get install debian-archive-keyring. On other systems, run it in a Debian container."
        )
    lines = (
        f"{kind} [signed-by={_KEYRING}] {mirror()} {release} main\n"
        for kind in (("deb", "deb-src") if sources else ("deb",))
    )
    with tempfile.TemporaryDirectory(prefix="mobilepack-apt-") as name:
        state = Path(name)
        for folder in ("none", "lists/partial", "archives/partial"):
            (state / folder).mkdir(parents=True)
        (state / "status").touch()
        (state / "sources.list").write_text("".join(lines), encoding="utf-8")
        (state / "apt.conf").write_text(_CONFIGURATION.format(arch=arch, state=state), encoding="utf-8")
        opened = Archive(state)
        opened.apt("update")
        yield opened


def mirror() -> str:
    """The Debian mirror that this system is set up to use."""
    if chosen := os.environ.get(MIRROR_VARIABLE):
        return chosen
    listing = ["apt-get", "indextargets", "--format", "$(REPO_URI)"]
    labelled = run_tool([*listing, "Label: Debian"]).stdout.split()
    # Before the first `apt-get update` there are no labels, only the names of the releases.
    unlabelled = (
        uri
        for release in ("bookworm", "trixie", "forky", "stable", "testing", "sid")
        for uri in run_tool(
            [*listing, "--no-release-info", f"Release: {release}", "Component: main"]
        ).stdout.split()
        if uri.endswith("/debian/")
    )
    if found := next(iter(labelled or unlabelled), None):
        return found
    raise NotRun(f"This system's apt names no Debian mirror. Set {MIRROR_VARIABLE} to the address of one.")


def unpack(package: Path, root: Path, member: str | None = None) -> None:
    """A binary package's files, or only one file or folder of it. No script of the package is run."""
    root.mkdir(parents=True, exist_ok=True)
    # --occurrence stops at the member, which spares unpacking the other 400 MB of qemu.
    chosen = ["--occurrence", f"./{member}"] if member else []
    pipe = 'package=$1; shift; dpkg-deb --fsys-tarfile "$package" | tar -x --no-same-owner "$@"'
    run_tool(
        ["sh", "-c", pipe, "sh", package, "--keep-directory-symlink", "-C", root, *chosen],
        failure=f"{package.name} could not be unpacked",
    )
