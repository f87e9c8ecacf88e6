#cloud-config
users:
  - name: ops
    shell: /bin/bash
    sudo: "ALL=(ALL) NOPASSWD:ALL"
    ssh_authorized_keys:
      - "@SSH_KEY@"

write_files:
  - path: /etc/motd
    content: |
      Configured by cloud-init, from the lab's user-data.yaml.
