---
- name: Make keyvouch {{ keyvouch_state }}
  ansible.builtin.include_tasks: "{{ keyvouch_state }}.yml"
