//! Wiring a node. Nothing is changed until sshd has approved a copy of the result, sshd's own files
//! are changed last, and every change is in the [`journal`] before it is made.

pub mod access;
pub mod edit;
pub mod installer;
pub mod journal;
pub mod place;
pub mod prepare;
pub mod release;
pub mod remove;
pub mod request;
pub mod selinux;
pub mod services;
pub mod shipped;
pub mod trial;
pub mod upgrade;

mod block;
mod checks;
mod wiring;
