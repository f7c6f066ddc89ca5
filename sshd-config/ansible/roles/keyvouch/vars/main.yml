---
_keyvouch_helper: "{{ keyvouch_staging_dir if keyvouch_helper_src else '/usr/bin' }}/keyvouch-helper"

# keyvouch-node lies beside the helper, and is named like it.
_keyvouch_src_name: "{{ keyvouch_helper_src | basename }}"
_keyvouch_sources:
  keyvouch-node: >-
    {{ [keyvouch_helper_src | dirname,
        _keyvouch_src_name | replace('keyvouch-helper', 'keyvouch-node')
        if 'keyvouch-helper' in _keyvouch_src_name else 'keyvouch-node'] | path_join }}
  keyvouch-helper: "{{ keyvouch_helper_src }}"

# The flags for `setup`. A flag is left out if its value is empty or false.
_keyvouch_options:
  --name: "{{ keyvouch_node_name }}"
  --ssh-address: "{{ keyvouch_ssh_address }}"
  --proxy: "{{ keyvouch_proxy }}"
  --ca-file: "{{ keyvouch_ca_file }}"
  --token-file: "{{ '-' if keyvouch_join_token else '' }}"
_keyvouch_switches:
  --exclusive: "{{ keyvouch_state == 'present' and keyvouch_exclusive | bool }}"
  --accounts: "{{ keyvouch_state == 'present' and keyvouch_accounts | bool }}"
  --replace-command: "{{ keyvouch_state == 'present' and keyvouch_replace_command | bool }}"
  --force: "{{ keyvouch_force | bool }}"
  --dry-run: "{{ ansible_check_mode }}"
_keyvouch_switches_on: "{{ _keyvouch_switches | dict2items | selectattr('value') | map(attribute='key') | list }}"
