#!/bin/sh
# clients.sh CLIENT PROGRAM: takes one lease on eth0 with a real DHCP client, and
# prints what the client made of it. The client's own hooks never run, and it
# has a host name and state folders of its own.
set -eu

case $1 in
dhclient | udhcpc | dhcpcd)
    exec env -i PATH="$PATH" unshare --mount --uts timeout 90 "$0" "isolated-$1" "$2"
    ;;
isolated-*)
    mount -t tmpfs none /run
    mount -t tmpfs none /var/lib
    mkdir /var/lib/dhcp /var/lib/dhcpcd /var/lib/dhcpcd5
    ;;
esac

case $1 in
isolated-dhclient)
    # AppArmor, where it is on, lets dhclient read only files with such names.
    echo 'request subnet-mask, routers, host-name, interface-mtu;' >/var/lib/dhcp/dhclient.conf
    "$2" -1 -v -sf /bin/true -cf /var/lib/dhcp/dhclient.conf -lf /var/lib/dhcp/dhclient.leases eth0
    cat /var/lib/dhcp/dhclient.leases
    ;;
isolated-udhcpc) exec "$2" -f -q -i eth0 -O mtu -s "$0" ;;
# udhcpc calls this script back.
bound) env ;;
isolated-dhcpcd)
    exec "$2" -f /dev/null -c /usr/bin/env --ipv4only --oneshot --nobackground --nodelay \
        --noarp --noipv4ll --duid -o host_name -o interface_mtu eth0
    ;;
esac
