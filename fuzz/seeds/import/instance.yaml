kind: compute#instance
name: web-1
metadata:
  items:
  - key: ssh-keys
    value: |
      ann:ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILi94bGabyMZaA1XZlYL34RJih46fibEsD1yHwYI2ZYU google-ssh {"expireOn":"2090-01-01T00:00:00+0000"}
