"""Where nodes' burst credits are read."""

from slurm_plugin.model.settings.section import Section


class CreditSource(Section):
    pass
