//! Running the service, and using it by REST and from the command line.

mod bad_input;
mod cancellation;
mod cli;
mod contexts;
mod habits;
mod monitoring;
mod replicas;
mod rest;
mod rotation;
mod serve;
mod snapshots;
