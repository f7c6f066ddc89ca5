//! keylist's tests, by topic. Those that compare with OpenSSH need `ssh-keygen` on the PATH.

#![allow(clippy::unwrap_used)]

mod fixtures;
mod openssh;

mod decisions;
mod heads;
mod keys;
mod krl;
mod lines;
mod options;
mod tree;
mod values;
mod vectors;
