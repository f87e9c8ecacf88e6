#cloud-config
# rackd gives the node its host name, its network and the site's SSH keys, so
# this file needs only what is yours.
timezone: UTC
ssh_pwauth: false
write_files:
  - path: /etc/motd
    content: |
      This machine was deployed by rackd.
