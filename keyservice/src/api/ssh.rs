//! Short grants, host keys and jumps.
