//! Wires a node. Nothing is changed until sshd has approved a copy of the result, sshd's own files
//! are changed last, and every change is in the [`journal`] before it is made.

pub mod access;
pub mod binary;
pub mod edit;
pub mod installer;
pub mod journal;
mod opt_in;
pub mod options;
pub mod package_removal;
pub mod pam;
pub mod prepare;
pub mod selinux;
pub mod services;
pub mod templates;
pub mod trial;
pub mod uninstall;
pub mod upgrade;

mod block;
mod checks;
mod wiring;
