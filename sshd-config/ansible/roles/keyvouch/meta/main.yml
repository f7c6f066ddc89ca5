---
galaxy_info:
  role_name: keyvouch
  namespace: keyvouch
  author: keyvouch
  description: Installs keyvouch-helper, enrols the node and wires its sshd
  license: MIT OR Apache-2.0
  min_ansible_version: "2.16"
dependencies: []
