//! Nodes that work from first boot: `keyvouch bootstrap`, `setup` and the bootstrap list.

mod booted;
