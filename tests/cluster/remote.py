"""SlurmCluster in the test's own process, with Slurm's commands run on the head as the controller's user."""

import os
import shlex

from testbed import ADMIN, wait_until

from slurm_plugin.model import locations
from slurm_plugin.model.settings import Settings
from slurm_plugin.slurm.cluster import SlurmCluster
from slurm_plugin.slurm.publishing import table_of

TABLE_PATH = f"{locations.PUBLISH_DIR}/{locations.TABLE_NAME}"


class Remote(SlurmCluster):
    def __init__(self, cluster, folder, **sections):
        docker_variables = [
            f"{key}={value}" for key, value in os.environ.items() if key.startswith("DOCKER_")
        ]
        docker = shlex.join(["env", *docker_variables, "docker", "exec", "--interactive", "--user", ADMIN])
        for command in ("sacct", "sacctmgr", "scancel", "scontrol", "sinfo", "sprio", "squeue"):
            shim = folder / command
            passed = "$(compgen -e | grep '^S[A-Z]*_' | sed 's/^/--env=/')"
            # Quoted, since Docker would replace the bytes of an argument that are not UTF-8.
            line = f'''"$(LC_ALL=C; printf '%q ' {command} "$@")"'''
            shim.write_text(f"#!/bin/bash\nexec {docker} {passed} {cluster.name}-head bash -c {line}\n")
            shim.chmod(0o755)
        self.cluster = cluster
        self.settings = Settings(paths={"slurm_bin": folder}, **sections).with_all_enabled()
        super().__init__(self.settings)

    def job(self, job_id):
        return self.read_jobs([job_id])[job_id]

    def jobs(self):
        return {job.id: job for job in self.read().jobs}

    def extra(self, job_id):
        """As Slurm has it, with surrogates for bytes that are not UTF-8."""
        return next(iter(self._commands.job_details([job_id]).values()))["extra"]

    def await_job(self, job_id, condition):
        return wait_until(
            lambda: condition(job := self.job(job_id)) and job, what=f"a change in job {job_id}"
        )

    def change(self, job_id, **fields):
        job = self.job(job_id)
        self.steer(job, job.steering._replace(**fields))
        return self.job(job_id)

    def publish(self):
        self.cluster.write(TABLE_PATH, table_of(self.read(), self.settings).to_text(), ADMIN)
