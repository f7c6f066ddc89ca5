//! New machines, from `keyvouch bootstrap` to a login.
