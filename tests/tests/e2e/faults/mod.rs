//! Faults that must be survived, and what every later release must still open.
