//! Kubernetes and Ansible.
