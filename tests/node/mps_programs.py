"""Stand-ins for nvidia-smi and nvidia-cuda-mps-control, with real processes as daemon and server."""

import shutil

UUIDS = [f"GPU-0000000{index}-aaaa-bbbb-cccc-dddddddddddd" for index in range(4)]

# FIRST_GPU stands for a device cgroup, in which the job's first GPU is called 0.
_SMI = """#!/bin/sh
device=${1#--id=}
case $device in
    GPU-*) echo "$device" ;;
    [0-3]) echo "GPU-0000000$((device + FIRST_GPU))-aaaa-bbbb-cccc-dddddddddddd" ;;
    *) echo "No devices were found"; exit 6 ;;
esac
"""

_CONTROL = """#!/bin/sh
cd "$CUDA_MPS_PIPE_DIRECTORY" || exit 1
if [ "$1" = -d ]; then
    sleep 0.1
    for part in control server; do
        nvidia-cuda-mps-server 300 &
        echo $! > $part.pid
    done
    exit
fi
grep -qs nvidia /proc/"$(cat control.pid)"/cmdline || { echo "Cannot find the daemon"; exit 1; }
read -r command
case $command in
    quit*) kill "$(cat control.pid)" "$(cat server.pid)" ;;
esac
"""


def install(folder, first_gpu=0):
    folder.mkdir()
    shutil.copy(shutil.which("sleep"), folder / "nvidia-cuda-mps-server")
    scripts = {"nvidia-smi": _SMI.replace("FIRST_GPU", str(first_gpu)), "nvidia-cuda-mps-control": _CONTROL}
    for name, text in scripts.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder
