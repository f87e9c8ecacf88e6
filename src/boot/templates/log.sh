#!/bin/sh
# If the first boot fails, this sends rackd the end of its output. That may hold
# secrets, so it is encrypted with a key that came with the configuration.
source=@SOURCE@ sent=@SENT@

output() {
    if [ "$source" = cloud-init ]; then
        until [ -e /run/cloud-init/result.json ]; do sleep 1; done
        ! grep -q '"errors": \[\]' /run/cloud-init/result.json || return 1
        tail -n 200 /var/log/cloud-init-output.log
    else
        [ "$(systemctl is-system-running --wait)" = degraded ] || return 1
        systemctl --failed --plain --no-legend | head -n 8 | while read -r unit _; do
            journalctl --boot --no-pager --lines=40 --unit="$unit"
        done
    fi
}

send() {
    if text=$(output); then
        iv=$(openssl rand -hex 16)
        {
            printf %s "$iv"
            printf '@HEAD@%s\n' "$text" | openssl enc -aes-256-cfb -K @KEY@ -iv "$iv"
        } | curl -fsS --noproxy '*' --max-time 10 --retry 5 --data-binary @- @URL@
    fi
    touch "$sent"
}

# cloud-init may run it twice, and waits for it.
[ ! -e "$sent" ] && mkdir /run/rackd-log 2>/dev/null || exit 0
if [ "$source" = cloud-init ]; then
    # It may wait for these pipes too, which dash would keep open for a function.
    (exec </dev/null >/dev/null 2>&1 && send) &
else
    send
fi
