//! Suspending, removing and revoking a person ends all of their access.

mod bans;
mod key_ownership;
mod precedence;
mod random_people;
mod replay;
mod revoking;
mod scope;
mod stopping;
mod thieves;
