//! The main job: admitting and refusing keys, online and offline.

mod bad_input;
mod cache;
mod cli;
mod clock;
mod damage;
mod enrolment;
mod host;
mod keyring;
mod lies;
mod login;
mod lookup;
mod outage;
mod rest;
mod rollback;
pub mod scene;
mod serve;
