#!/bin/sh
# service.sh UNIT: what systemd and the kernel say of a running unit.
systemctl show "$1" --property=ActiveState,NRestarts,MainPID
pid=$(systemctl show "$1" --property=MainPID --value)
echo "user=$(stat -c %U "/proc/$pid") program=$(readlink "/proc/$pid/exe")"
awk '/^(CapEff|NoNewPrivs|Seccomp):/ { print $1 $2 }' "/proc/$pid/status"
echo "root=$(awk '$2 == "/" { print substr($4, 1, 2) }' "/proc/$pid/mounts")"
systemd-analyze security --no-pager "$1" | tail -n 1
journalctl --boot --quiet --no-pager --priority=warning "_SYSTEMD_UNIT=$1" | sed 's/^/complaint: /'
