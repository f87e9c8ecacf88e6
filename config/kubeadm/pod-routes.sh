#!/bin/sh
# A pod network for nodes on one subnet. Kubernetes gives each node a range for its
# pods. This hands the node's own to the CNI plugins, and routes to the others'.
set -eu
# shellcheck source=/dev/null
. /etc/kubeadm/settings

use_range() {
    ! grep -qsF "\"$1\"" /etc/cni/net.d/10-pod-routes.conflist || return 0
    mkdir -p /etc/cni/net.d
    # containerd notices a rename within its folder, but not a file that is moved in.
    cat >/etc/cni/net.d/new <<END
{
  "cniVersion": "1.0.0",
  "name": "pod-routes",
  "plugins": [
    {
      "type": "ptp",
      "mtu": $MTU,
      "ipam": { "type": "host-local", "dataDir": "/run/cni-ipam", "subnet": "$1", "routes": [{ "dst": "0.0.0.0/0" }] }
    },
    { "type": "portmap", "capabilities": { "portMappings": true } }
  ]
}
END
    mv /etc/cni/net.d/new /etc/cni/net.d/10-pod-routes.conflist
}

# Pods see each other's own addresses. Everything else sees the node's.
set -- POSTROUTING --source "$POD_CIDR" ! --destination "$POD_CIDR" --jump MASQUERADE
iptables --table nat --check "$@" 2>/dev/null || iptables --table nat --append "$@"

fields='{.metadata.name} {.spec.podCIDR} {.status.addresses[?(@.type=="InternalIP")].address}{"\n"}'
kubectl --kubeconfig /etc/kubernetes/kubelet.conf get nodes --watch --output "jsonpath=$fields" |
    while read -r node range address; do
        # A new node has no range at first.
        [ -n "$address" ] || continue
        if [ "$node" = "$NAME" ]; then
            use_range "$range"
        else
            ip route replace "$range" via "$address" || echo "$node is not on this node's subnet" >&2
        fi
    done
