---
- name: Look for the helper
  ansible.builtin.stat:
    path: "{{ item }}/keyvouch-helper"
    get_checksum: false
  loop: [/usr/local/bin, /opt/bin, /etc/keyvouch/bin, /usr/bin]
  register: _keyvouch_places

- name: Put sshd back as it was
  vars:
    _keyvouch_installed: "{{ _keyvouch_places.results | map(attribute='stat') | selectattr('exists') | list }}"
  ansible.builtin.command:
    argv: "{{ [_keyvouch_installed[0].path, 'uninstall'] + _keyvouch_switches_on }}"
  when: _keyvouch_installed | length > 0
  register: _keyvouch_uninstall
  check_mode: false
  changed_when: _keyvouch_uninstall.rc == 0 and 'Nothing to put back' not in _keyvouch_uninstall.stdout
