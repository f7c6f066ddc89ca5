---
# meta/argument_specs.yml describes each of these.
keyvouch_state: present
keyvouch_urls: []
keyvouch_join_token: ""
keyvouch_cluster: ""
keyvouch_helper_src: ""
keyvouch_staging_dir: /opt/keyvouch
keyvouch_node_name: "{{ inventory_hostname }}"
keyvouch_ssh_address: ""
keyvouch_proxy: ""
keyvouch_ca_file: ""
keyvouch_exclusive: false
keyvouch_accounts: false
keyvouch_replace_command: false
keyvouch_force: false
