#!/bin/bash
# Starts one container's part of the test cluster: HOSTS=LINES boot.sh head|node USER...
set -euo pipefail
role=$1
shift

uid=2000
for user in "$@"; do
    uid=$((uid + 1))
    echo "$user:x:$uid:$uid::/home/$user:/bin/bash" >> /etc/passwd
    echo "$user:*:20000::::::" >> /etc/shadow
    echo "$user:x:$uid:" >> /etc/group
    install -d -o "$uid" -g "$uid" "/home/$user"
done
echo /opt/fairpack > /usr/lib/python3/dist-packages/fairpack.pth

# Docker's resolver never answers for an unknown name on an internal network, and Slurm would wait for it.
echo "$HOSTS" >> /etc/hosts
sed -i 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf

as_user() { setpriv --reuid "$1" --regid "$1" --init-groups "${@:2}"; }
await() { timeout 120 bash -c "until $1 &> /dev/null; do sleep 0.2; done"; }

install -d -o munge -g munge /run/munge
as_user munge munged --force

if [[ $role == node ]]; then
    for index in {0..7}; do mknod "/dev/fakegpu$index" c 240 "$index"; done
    exec slurmd
fi

# /run is in memory, which spares the database and slurmctld their disk writes.
install -d -o mysql -g mysql /run/mysqld /run/mysql-data
install -d -o slurm -g slurm /run/slurm /run/slurm/state
database=(--datadir=/run/mysql-data --user=mysql --innodb-log-file-size=16M --innodb-use-native-aio=0)
mariadb-install-db "${database[@]}" --skip-test-db > /dev/null
mariadbd "${database[@]}" --loose-innodb-snapshot-isolation=OFF &> /var/log/mariadb.log &
await "mariadb -e 'select 1'"
mariadb -e "create database slurm_acct_db; create user slurm@localhost; grant all on slurm_acct_db.* to slurm@localhost"

chown slurm: /etc/slurm/slurmdbd.conf
chmod 600 /etc/slurm/slurmdbd.conf
slurmdbd
await "sacctmgr show cluster"
slurmctld
cron
await "scontrol ping"
