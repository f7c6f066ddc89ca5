---
argument_specs:
  main:
    short_description: Install keyvouch-helper, enrol the node and wire its sshd
    options:
      keyvouch_state:
        description: With C(absent), put sshd back as it was. The enrolment stays.
        choices: [present, absent]
        default: present
      keyvouch_urls:
        description: The service's URLs, in the order to try them.
        type: list
        elements: str
      keyvouch_join_token:
        description: From C(keyvouch join-token create). A node that is enrolled needs none.
        # The type is raw because a failed type check would print the token.
        type: raw
        no_log: true
      keyvouch_cluster:
        description: Fail if the node is enrolled in another cluster, since a new token moves nothing.
      keyvouch_helper_src:
        description: The helper on the controller, with keyvouch-node beside it. If empty, the node must have the package.
      keyvouch_staging_dir:
        description: Where those two are kept on the node. It must be root's, and not mounted noexec.
        default: /opt/keyvouch
      keyvouch_node_name:
        description: The name to enrol with. By default, the inventory's.
      keyvouch_ssh_address:
        description: The HOST:PORT at which people reach this node's sshd.
      keyvouch_proxy:
        description: An HTTP proxy through which the node reaches the service.
      keyvouch_ca_file:
        description: Certificates on the node that verify a proxy that ends TLS for the service.
      keyvouch_exclusive:
        description: Turn key files off, if nobody loses access by it.
        type: bool
        default: false
      keyvouch_accounts:
        description: Make personal accounts and sudo rules, if no existing account clashes.
        type: bool
        default: false
      keyvouch_replace_command:
        description: Take over from another AuthorizedKeysCommand, if nobody loses access by it.
        type: bool
        default: false
      keyvouch_force:
        description: Go on even if someone would lose access.
        type: bool
        default: false
