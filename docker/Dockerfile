# Every container of the test cluster. The checkout is mounted, not copied, so an edit needs no rebuild.
ARG BASE
FROM ${BASE}

RUN printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        -o Dpkg::Options::=--force-unsafe-io \
        cron mariadb-server munge procps slurm-wlm slurmdbd \
        python3 python3-click python3-clustershell python3-highspy python3-jinja2 python3-networkx \
        python3-numpy python3-prometheus-client python3-pydantic python3-rich python3-scipy \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
