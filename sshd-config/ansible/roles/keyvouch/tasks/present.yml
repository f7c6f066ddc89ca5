---
- name: Require the service's URLs
  ansible.builtin.assert:
    that: keyvouch_urls is not string and keyvouch_urls | length > 0
    fail_msg: Set keyvouch_urls to a list, such as ["https://keys.example.com:7422"].
    quiet: true

# This is only a staging copy. `setup` installs it where sshd runs it, and restarts the agent.
- name: Stage the helper
  when: keyvouch_helper_src | length > 0
  block:
    - name: Make the staging folder
      ansible.builtin.file:
        path: "{{ keyvouch_staging_dir }}"
        state: directory
        owner: root
        group: root
        mode: "0755"

    - name: Copy both programs
      ansible.builtin.copy:
        src: "{{ item.value }}"
        dest: "{{ keyvouch_staging_dir }}/{{ item.key }}"
        owner: root
        group: root
        mode: "0755"
      loop: "{{ _keyvouch_sources | dict2items }}"
      register: _keyvouch_copy

- name: Look for the helper
  ansible.builtin.stat:
    path: "{{ _keyvouch_helper }}"
    get_checksum: false
  register: _keyvouch_found

- name: Require a helper
  ansible.builtin.assert:
    that: _keyvouch_found.stat.exists or keyvouch_helper_src | length > 0
    fail_msg: Set keyvouch_helper_src to the helper's binary, or install the keyvouch-helper package first.
    quiet: true

# In check mode, skip this if the helper was not copied. The copy task has reported a change.
- name: Set the node up
  when: not (ansible_check_mode and _keyvouch_copy is changed)
  block:
    # no_log also hides errors, so the next task shows them. The helper never prints the token.
    - name: Install, enrol and wire
      ansible.builtin.command:
        argv: >-
          {{ [_keyvouch_helper, 'setup'] + _keyvouch_switches_on
             + _keyvouch_options.items() | selectattr('1') | map('join', '=') | list
             + ['--'] + keyvouch_urls }}
        stdin: "{{ keyvouch_join_token }}"
        expand_argument_vars: false
      register: _keyvouch_setup
      no_log: true
      check_mode: false
      changed_when: _keyvouch_setup.stdout_lines | default([]) | select('match', 'Done:|Would ') | list | length > 0
      failed_when: false

    - name: Report a failure
      ansible.builtin.fail:
        msg: >-
          {{ (_keyvouch_setup.stdout_lines | default([]) + _keyvouch_setup.stderr_lines | default([]))
             or 'Could not run ' ~ _keyvouch_helper }}
      when: _keyvouch_setup.rc | default(1) != 0

    - name: Report the steps
      ansible.builtin.debug:
        msg: "{{ _keyvouch_setup.stdout_lines }}"
      when: _keyvouch_setup.changed # noqa: no-handler

    - name: Ask for the node's cluster
      ansible.builtin.command:
        argv: ["{{ _keyvouch_helper }}", status, --output=json]
      register: _keyvouch_status
      when: keyvouch_cluster | string | length > 0
      check_mode: false
      changed_when: false
      # `status` prints nothing if check mode skipped enrolment, and exits 1 on an offline node.
      failed_when: not (_keyvouch_status.stdout or ansible_check_mode)

    - name: Require the right cluster
      vars:
        _keyvouch_own: "{{ (_keyvouch_status.stdout | from_json).cluster }}"
      ansible.builtin.assert:
        that: _keyvouch_own | string == keyvouch_cluster | string
        fail_msg: >-
          This node is in {{ _keyvouch_own }}, not {{ keyvouch_cluster }}.
          To move it, run `keyvouch-helper enroll --force` there.
        quiet: true
      when: _keyvouch_status.stdout | default('') | length > 0
