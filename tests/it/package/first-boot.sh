#!/bin/sh
# Has cloud-init and netplan check the seed in /seed, and prints what they make of
# its network. cloud-init's own code then writes its files, and /tmp/runcmd.
set -eu
cloud-init schema --config-file /seed/user-data >&2
rm -rf /run/systemd/network
cloud-init devel net-convert --network-data /seed/network-config --kind yaml \
    --distro debian --output-kind netplan --directory / >&2
netplan generate >&2
python3 - <<'PYTHON'
from cloudinit import util
from cloudinit.config.cc_write_files import write_files

config = util.load_yaml(util.load_text_file("/seed/user-data"))
write_files("test", config["write_files"], "root:root")
util.write_file("/tmp/runcmd", util.shellify(config["runcmd"]), 0o700)
util.write_file("/tmp/keys", "\n".join(config.get("ssh_authorized_keys", [])))
PYTHON
cd /run/systemd/network
grep '' ./*.network
echo "admin optional: $(netplan get ethernets.admin.optional)"
