"""What an upgrade of Slurm does to a site that reads with pyslurm. These need no pyslurm."""

from testbed import ADMIN

from tests.cluster.controller_site import CAPPED, SWITCHES, await_full, cycle, limits, submit_many


def test_cycles_say_what_is_wrong_with_pyslurm_and_the_way_out_still_works(cluster):
    cluster.write_settings(SWITCHES + CAPPED)
    for user in ("user-a", "user-b"):
        submit_many(cluster, 8, "--gres=gpu:4", user=user)
    await_full(cluster)
    cycle(cluster)
    assert (written := limits(cluster))

    def with_pyslurm(version, command):
        """One whose library is gone."""
        cluster.run(f"mkdir -p {version}/pyslurm-{version}.dist-info", ADMIN)
        cluster.write(f"{version}/pyslurm-{version}.dist-info/METADATA", f"Version: {version}\n", ADMIN)
        cluster.write(f"{version}/pyslurm.py", "raise ImportError('no libslurmfull.so')\n", ADMIN)
        result = cluster.run(f"PYTHONPATH={version} fairpack {command}", ADMIN, check=False)
        return result.returncode, " ".join((result.stdout + result.stderr).split())

    cluster.write_settings(f'{SWITCHES}{CAPPED}[cycle]\nreader = "pyslurm"\n')
    slurm_version = cluster.run("sinfo --version").stdout.split()[1]
    matching = ".".join(str(int(number)) for number in slurm_version.split("."))
    for version, command, cause in (
        ("23.2.2", "run", f"this is Slurm {slurm_version}. Install a pyslurm for {slurm_version[:5]}"),
        ("23.2.2", "doctor", "pyslurm 23.2.2 works only with the Slurm release that it is named for"),
        (matching, "run", "pyslurm cannot be imported: no libslurmfull.so"),
    ):
        status, said = with_pyslurm(version, command)
        assert status == 1
        assert cause in said
    assert limits(cluster) == written

    status, said = with_pyslurm("23.2.2", "release")
    assert status == 0, said
    assert not limits(cluster)
