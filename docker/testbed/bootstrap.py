"""Debian's base image where no registry has it. It takes only the host's apt and dpkg, and not root."""

import os
import shutil
import subprocess
from pathlib import Path

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
MIRROR = "http://deb.debian.org/debian"

# The packages are unpacked so that dpkg can run at all, and dpkg then installs them properly.
_DOCKERFILE = """\
FROM scratch AS installed
ADD *.tar /
COPY *.deb /debs/
RUN export DEBIAN_FRONTEND=noninteractive && touch /var/lib/dpkg/status \\
    && dpkg --install --force-depends /debs/base-passwd_*.deb /debs/mawk_*.deb \\
    && dpkg --install --force-depends /debs/*.deb && rm -r /debs
COPY sources.list /etc/apt/
FROM scratch
COPY --from=installed / /
"""
# With a root folder of its own, apt neither reads nor changes the host's lists and settings.
_APT_CONF = """\
Dir "{root}";
Dir::State::status "/dev/null";
Dir::Cache::Archives "{root}/context";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::Languages "none";
"""
_APT_FOLDERS = (
    *(f"etc/apt/{name}.d" for name in ("apt.conf", "preferences", "trusted.gpg")),
    *("var/lib/apt/lists", "var/cache/apt", "context"),
)


class NoDebianError(RuntimeError):
    """This machine cannot get the packages of a Debian release."""


def read_index(suite: str, root: Path) -> None:
    """Have apt fetch and check the archive's index, in an empty folder."""
    if not (shutil.which("apt-get") and KEYRING.exists()):
        raise NoDebianError(f"Reading the archive of Debian {suite} needs apt-get and {KEYRING}.")
    for folder in _APT_FOLDERS:
        (root / folder).mkdir(parents=True)
    (root / "apt.conf").write_text(_APT_CONF.format(root=root))
    shutil.copy(KEYRING, root / "etc/apt/trusted.gpg.d")
    (root / "etc/apt/sources.list").write_text(f"deb {_mirror()} {suite} main\n")
    update = _apt_get(root, "update", "--error-on=any")
    if update.returncode:
        raise NoDebianError(f"apt cannot use the archive of Debian {suite}: {update.stderr.strip()}")


def build_context(suite: str, root: Path) -> Path:
    """A folder from which `docker build` makes the base image."""
    read_index(suite, root)
    download = _apt_get(root, "install", "--download-only", "--yes", "?essential", "mawk", "apt")
    if download.returncode:
        raise RuntimeError(f"apt could not download Debian {suite}: {download.stderr.strip()}")
    context = root / "context"
    for package in context.glob("*.deb"):
        with package.with_suffix(".tar").open("wb") as tarball:
            subprocess.run(["dpkg-deb", "--fsys-tarfile", package], stdout=tarball, check=True)
    shutil.copy(root / "etc/apt/sources.list", context)
    (context / "Dockerfile").write_text(_DOCKERFILE)
    return context


def _apt_get(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"APT_CONFIG": str(root / "apt.conf")}
    return subprocess.run(
        ["apt-get", *arguments], env=environment, capture_output=True, text=True, check=False
    )


def _mirror() -> str:
    """The host's, if its apt has ever read one."""
    command = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    return next(
        iter(subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()), MIRROR
    )
