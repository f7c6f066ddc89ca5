//! What a new machine is given.
