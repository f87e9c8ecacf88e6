#!/bin/bash
# kubernetes.sh SYSTEM PROGRAMS ETCD LINUX FILES: that tree with the kubelet, kubeadm and
# kubectl. Its containerd holds images of the other programs, as if it had pulled them.
# shellcheck source=images/lib/tools.sh
. "$IMAGES/lib/tools.sh"

system=$1 programs=$2 etcd=$3 linux=$4 files=$5
REGISTRY=registry.lab.example

cp -a "$system/debian" tree
cp -r "$files/." tree/
install "$programs"/{kubeadm,kubectl,kubelet} tree/usr/bin/
ln -s ../kubelet.service tree/etc/systemd/system/multi-user.target.wants/

# with_libraries IMAGE FILE...: copies these files of the tree, and what they link to.
with_libraries() {
    local file
    for file in "${@:2}" $(chroot tree ldd "${@:2}" | grep -o '/[^ ]* (' | tr -d '(' | sort -u); do
        mkdir -p "$1${file%/*}"
        chroot tree cat "$file" | install /dev/stdin "$1$file"
    done
}

# pack_image FOLDER NAME ENTRYPOINT: adds an archive as `docker save` writes it.
pack_image() {
    local digest
    tar --create --directory="$1" . >layer.tar
    digest=$(sha256sum <layer.tar | cut -d ' ' -f 1)
    gzip -1 --force layer.tar
    printf '{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]},
        "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"], "Entrypoint": %s}}' "$digest" "$3" >config.json
    printf '[{"Config": "config.json", "RepoTags": ["%s"], "Layers": ["layer.tar.gz"]}]' "$2" >manifest.json
    tar --create --file="tree/images/$1.tar" manifest.json config.json layer.tar.gz
}

mkdir tree/images
version=$("$programs/kubeadm" version --output=short)
for image in $("$programs/kubeadm" config images list --kubernetes-version="$version" --image-repository=$REGISTRY); do
    name=${image#*/} entrypoint=null
    name=${name%:*}
    case $name in
    kube-*)
        install -D "$programs/$name" "$name/usr/local/bin/$name"
        # conda-forge's builds link to no library, but start through the loader.
        install -D tree/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 "$name/lib64/ld-linux-x86-64.so.2"
        ;;
    etcd)
        install -D "$etcd/usr/bin/etcd" tree/usr/local/bin/etcd
        with_libraries etcd /usr/local/bin/etcd
        image=$REGISTRY/etcd:$(chroot tree etcd --version | sed -n 's/^etcd Version: //p')-0
        rm tree/usr/local/bin/etcd
        ;;
    # Debian has no CoreDNS, but kubeadm wants an image of that name.
    pause | coredns)
        install -D "$linux/usr/bin/busybox" "$name/usr/bin/busybox"
        entrypoint='["busybox", "sh", "-c", "trap exit TERM; busybox sleep 2147483647 & wait"]'
        ;;
    esac
    if [ "$name" = kube-proxy ]; then
        mapfile -t extensions < <(cd tree && printf '/%s\n' usr/lib/x86_64-linux-gnu/xtables/*.so)
        with_libraries kube-proxy /usr/sbin/xtables-nft-multi "${extensions[@]}"
        for command in ip{,6}tables{,-save,-restore}; do
            ln -s xtables-nft-multi "kube-proxy/usr/sbin/$command"
        done
    fi
    pack_image "$name" "$image" "$entrypoint"
done

# The tree's own containerd unpacks them now, which under emulation would take minutes.
# shellcheck disable=SC2016 # The inner shell expands it.
unshare --mount --net --pid --fork sh -ec 'mount --bind tree tree; mount -t proc proc tree/proc
    mount --rbind /dev tree/dev; mount -t tmpfs tmpfs tree/run
    printf "version = 2\ndisabled_plugins = [\"io.containerd.grpc.v1.cri\"]\n" >tree/run/import.toml
    chroot tree containerd --config /run/import.toml &
    for archive in tree/images/*; do
        chroot tree ctr --connect-timeout 60s --namespace k8s.io images import "${archive#tree}"
    done
    kill $!
    wait'
rm -r tree/images
mv tree "$OUT/debian"
