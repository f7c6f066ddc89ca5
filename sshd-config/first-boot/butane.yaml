# Made by `keyvouch bootstrap`. It holds a join token.
variant: fcos
version: 1.2.0
storage:
  files:
    - path: /etc/keyvouch/first-boot.sh
      mode: 0600
      overwrite: true
      contents:
        inline: |
          @SCRIPT@
systemd:
  units:
    - name: keyvouch-first-boot.service
      enabled: true
      contents: |
        @UNIT@
