"""The containers' image, built once for each version of its Dockerfile."""

import fcntl
import hashlib
import io
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from docker import DockerClient
from docker.errors import APIError, BuildError, ImageNotFound
from testbed.recipe import Recipe

DOCKERFILE = Path(__file__).parent.parent / "Dockerfile"


def ensure_image(client: DockerClient, recipe: Recipe) -> str:
    if not recipe.image:
        return _built(client, _dockerfile(recipe.suite) + recipe.image_steps, recipe.suite)
    try:
        given = client.images.get(recipe.image).id
    except ImageNotFound:
        raise RuntimeError(f"FAIRPACK_TEST_IMAGE names {recipe.image}, which Docker does not have.") from None
    return _built(client, f"FROM {given}\n{recipe.image_steps}") if recipe.image_steps else given


def _dockerfile(suite: str) -> str:
    """bookworm's Python libraries are too old for fairpack, which must then run outside the containers."""
    text = DOCKERFILE.read_text()
    return re.sub(r"python3-\S+", "", text) if suite == "bookworm" else text


def _built(client: DockerClient, dockerfile: str, suite: str | None = None) -> str:
    tag = f"fairpack-testbed:{suite or 'given'}-{hashlib.sha256(dockerfile.encode()).hexdigest()[:12]}"
    with Path(tempfile.gettempdir(), "fairpack-testbed.lock").open("a") as lock:
        if not client.images.list(tag):
            fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test workers build it once
        if not client.images.list(tag):
            _build(client, dockerfile, _base(client, suite) if suite else "", tag)
    return tag


def _build(client: DockerClient, dockerfile: str, base: str, tag: str) -> None:
    try:
        client.images.build(
            fileobj=io.BytesIO(dockerfile.encode()),
            tag=tag,
            buildargs={"BASE": base},
            network_mode="host",  # so that apt reaches whatever the host's apt reaches
            forcerm=True,
        )
    except BuildError as error:
        log = "".join(entry.get("stream", "") for entry in error.build_log)
        raise RuntimeError(f"The image could not be built:\n{log[-3000:]}") from error


def _base(client: DockerClient, suite: str) -> str:
    official, homemade = f"debian:{suite}", f"fairpack-base:{suite}"
    for tag in (official, homemade):
        if client.images.list(tag):
            return tag
    try:
        client.images.pull(official)
    except APIError as error:
        if not shutil.which("mmdebstrap"):
            raise RuntimeError(f"{official} cannot be pulled; install mmdebstrap to build it.") from error
        _bootstrap(client, suite)
        return homemade
    return official


def _bootstrap(client: DockerClient, suite: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tarball = f"{folder}/base.tar"
        subprocess.run(["mmdebstrap", "--variant=apt", suite, tarball, _debian_mirror()], check=True)
        client.api.import_image_from_file(tarball, repository="fairpack-base", tag=suite)


def _debian_mirror() -> str:
    command = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    if not mirrors:
        raise RuntimeError("This machine's apt knows no Debian source; add one, and run `apt-get update`.")
    return mirrors[0]
