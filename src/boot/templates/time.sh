# shellcheck shell=sh
# Names the time servers once, to whichever client is installed.
[ ! -e "$1" ] || exit 0
while [ $# -ge 2 ]; do
    mkdir -p "${1%/*}" && printf %s "$2" >"$1"
    shift 2
done
{
    systemd-tmpfiles --create /etc/tmpfiles.d/rackd-chrony.conf
    systemctl --no-block try-restart systemd-timesyncd.service
    if command -v chronyc >/dev/null; then
        systemctl daemon-reload
        systemctl --no-block try-restart chronyd.service
        # A start of chrony that was queued before the reload does not bring this along.
        ! systemctl --quiet is-enabled chronyd.service || systemctl --no-block start rackd-chrony.service
    fi
} 2>/dev/null
exit 0
