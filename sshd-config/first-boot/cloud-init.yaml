#cloud-config
# Made by `keyvouch bootstrap`. It holds a join token.
write_files:
  - path: /etc/keyvouch/first-boot.sh
    permissions: "0600"
    content: |
      @SCRIPT@
  - path: /etc/systemd/system/keyvouch-first-boot.service
    permissions: "0644"
    content: |
      @UNIT@
runcmd:
  - [systemctl, enable, keyvouch-first-boot.service]
  - [systemctl, restart, --no-block, keyvouch-first-boot.service]
