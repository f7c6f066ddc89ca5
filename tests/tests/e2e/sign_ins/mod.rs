//! Invitations and signing in.

mod invitations;
mod login;
mod proofs;
mod signing;
