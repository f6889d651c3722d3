"""Publishing the profiles, so that `fairpack profiles` and `advise` work on login nodes.

Each user has a file. Where Slurm's PrivateData hides jobs, it is opened to that user alone.
"""

import errno
import pwd
import stat
from collections.abc import Collection
from functools import partial
from pathlib import Path

from slurm_plugin.controller.files import make_public_folder, write_atomically
from slurm_plugin.controller.status import open_to
from slurm_plugin.model.cluster import Snapshot
from slurm_plugin.profiles import exchange
from slurm_plugin.profiles.estimator import Estimator


def publish_profiles(
    publish: Path, estimator: Estimator, changed_users: Collection[str], snapshot: Snapshot
) -> None:
    """A user's file is written again when their evidence has changed, or the site's file has."""
    folder, is_private = publish / exchange.PROFILES_FOLDER, snapshot.private_jobs or snapshot.private_usage
    make_public_folder(folder)

    def content(user: str) -> bytes:
        estimates = tuple(map(estimator.estimate, estimator.keys_of(user)))
        return exchange.PUBLISHED.dump_json(exchange.Published(estimates, dict(snapshot.gpu_types)))

    site_path, of_the_site = folder / exchange.SITE_FILE, content("")
    is_site_new = not site_path.exists() or site_path.read_bytes() != of_the_site
    uids = {user: uid for user in estimator.users() if (uid := _uid(user)) is not None}
    for path in set(folder.glob("*.json")) - {site_path, *(folder / f"{uid}.json" for uid in uids.values())}:
        path.unlink()
    for user, uid in uids.items():
        path = folder / f"{uid}.json"
        is_current = path.exists() and bool(path.stat().st_mode & stat.S_IROTH) != is_private
        if is_site_new or user in changed_users or not is_current:
            _write_for(uid if is_private else None, path, content(user))
    if is_site_new:
        write_atomically(site_path, of_the_site)


def _write_for(only_uid: int | None, path: Path, content: bytes) -> None:
    if only_uid is None:
        write_atomically(path, content)
        return
    try:
        write_atomically(path, content, 0o600, partial(open_to, only_uid))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        write_atomically(path, content, 0o600)  # with no access lists, only the admin can read it


def _uid(user: str) -> int | None:
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        return None
