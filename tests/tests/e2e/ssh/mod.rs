//! Access for minutes: `keyvouch ssh`, host keys, jumps, tasks, tunnels and probes.
