#!/bin/sh
# Founds the cluster or joins it. cloud-init runs this once. Its waits end only
# when the cluster is there, and the profile's timeout fails a node that waits too long.
set -eu
cd /etc/kubeadm
# shellcheck source=/dev/null
. ./settings

# Where a control node that holds nothing yet says so.
BLANK_PORT=6444
PKI=/etc/kubernetes/pki

fetch() {
    curl -fsS --max-time 20 --noproxy '*' "$@"
}

# kubeadm gives the kubelet the systemd cgroup driver. With containerd's own
# default, pods are killed and started again without end.
set_up_containerd() {
    images=$(kubeadm config images list --kubernetes-version "$VERSION" --image-repository "$REGISTRY")
    mkdir -p /etc/containerd
    cat >/etc/containerd/config.toml <<END
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$(echo "$images" | grep /pause:)"
# Debian's would look in /usr/lib/cni, where no pod network puts its plugins.
cni.bin_dir = "/opt/cni/bin"
registry.config_path = "/etc/containerd/certs.d"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
END
    systemctl restart containerd
}

# The API is ready before the join token exists; kubeadm init opens cluster-info after both.
cluster_answers() {
    fetch -o /dev/null --cacert ca.crt "https://$ENDPOINT/api/v1/namespaces/kube-public/configmaps/cluster-info"
}

# Silence proves nothing: a cluster may be restarting, or out of reach. So a new
# one is founded only if every other control node says that it is in none.
others_are_blank() {
    for other in $OTHERS; do
        [ "$(fetch "http://$other:$BLANK_PORT/cluster")" = "$CLUSTER" ] && continue
        echo "Waiting for the cluster to answer, or for $other to say that it is in none"
        return 1
    done
}

found_cluster() {
    install -D -m 644 ca.crt $PKI/ca.crt
    install -m 600 ca.key $PKI/ca.key
    kubeadm init --config init.yaml --upload-certs --skip-token-print --skip-certificate-key-print
    [ ! -e pod-routes.yaml ] ||
        until kubectl --kubeconfig /etc/kubernetes/admin.conf apply -f pod-routes.yaml; do sleep 5; done
}

# etcd_members ADDRESS VERB JSON
etcd_members() {
    fetch --cacert $PKI/etcd/ca.crt --cert $PKI/etcd/healthcheck-client.crt \
        --key $PKI/etcd/healthcheck-client.key --data "$3" "https://$1:2379/v3/cluster/member/$2"
}

# A node that is deployed again is still a member of etcd, but has lost its data,
# and kubeadm adds no member while one is down. etcd refuses a removal that would
# cost it its quorum.
remove_old_member() {
    for other in $OTHERS; do
        members=$(etcd_members "$other" list '{}') || continue
        ids=$(echo "$members" | python3 -c 'import json, sys
for member in json.load(sys.stdin)["members"]:
    if member.get("name") == sys.argv[1] or sys.argv[2] in member["peerURLs"]:
        print(member["ID"])' "$NAME" "https://$IP:2380") || continue
        for id in $ids; do
            echo "Removing this node's old member of etcd, $id"
            etcd_members "$other" remove "{\"ID\": \"$id\"}" >/dev/null || continue 2
        done
        return 0
    done
    return 1
}

join_control_plane() {
    # After an outage, kubeadm-certs.timer may have yet to upload them again.
    until kubeadm join phase control-plane-prepare download-certs --config join.yaml; do sleep 10; done
    kubeadm join phase control-plane-prepare certs --config join.yaml
    until remove_old_member; do sleep 5; done
    kubeadm join --config join.yaml
}

if [ -e /etc/kubernetes/kubelet.conf ] || [ -e /var/lib/etcd/member ]; then
    echo "kubeadm has run on this node. To start over, deploy the node again." >&2
    exit 1
fi

mkdir -p patches
modprobe br_netfilter
sysctl -q -p /etc/sysctl.d/kubernetes.conf
set_up_containerd
if [ "$ROLE" != worker ]; then
    # An image may have had them running before their files were written.
    systemctl daemon-reload
    systemctl restart haproxy keepalived
fi

case $ROLE in
founder)
    until cluster_answers; do
        if others_are_blank; then
            found_cluster
            break
        fi
        sleep 5
    done
    [ -e /etc/kubernetes/kubelet.conf ] || join_control_plane
    ;;
control)
    mkdir -p blank
    echo "$CLUSTER" >blank/cluster
    python3 -m http.server --bind "$IP" --directory blank $BLANK_PORT &
    trap 'kill $!' EXIT
    until cluster_answers; do sleep 5; done
    trap - EXIT
    kill $! || true
    join_control_plane
    ;;
worker)
    until cluster_answers; do sleep 5; done
    kubeadm join --config join.yaml
    ;;
esac

[ "$ROLE" = worker ] || systemctl enable --now kubeadm-certs.timer
[ ! -e pod-routes ] || systemctl enable --now pod-routes.service
