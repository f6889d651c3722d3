"""The containers' image, built once for each version of its Dockerfile."""

import fcntl
import hashlib
import io
import re
import tempfile
from pathlib import Path
from typing import Any

from docker import DockerClient
from docker.errors import APIError, BuildError, ImageNotFound
from testbed.bootstrap import build_context
from testbed.recipe import Recipe

DOCKERFILE = Path(__file__).parent.parent / "Dockerfile"
REPOSITORY = "fairpack"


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
    tag = f"{REPOSITORY}-testbed:{suite or 'given'}-{hashlib.sha256(dockerfile.encode()).hexdigest()[:12]}"
    with Path(tempfile.gettempdir(), "fairpack-testbed.lock").open("a") as lock:
        if not client.images.list(tag):
            fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test workers build it once
        if not client.images.list(tag):
            base = _base(client, suite) if suite else ""
            _build(client, tag, fileobj=io.BytesIO(dockerfile.encode()), buildargs={"BASE": base})
    return tag


def _build(client: DockerClient, tag: str, **source: Any) -> None:
    try:
        # The host's network, so that apt reaches whatever the host's apt reaches.
        client.images.build(tag=tag, network_mode="host", forcerm=True, **source)
    except BuildError as error:
        log = "".join(entry.get("stream", "") for entry in error.build_log)
        raise RuntimeError(f"The image {tag} could not be built:\n{log[-3000:]}") from error


def _base(client: DockerClient, suite: str) -> str:
    official, homemade = f"debian:{suite}", f"{REPOSITORY}-base:{suite}"
    for tag in (official, homemade):
        if client.images.list(tag):
            return tag
    try:
        client.images.pull(official)
    except APIError:
        with tempfile.TemporaryDirectory() as folder:
            _build(client, homemade, path=str(build_context(suite, Path(folder))))
        return homemade
    return official
