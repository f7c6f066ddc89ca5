//! The end-to-end tests, in one binary so that they link once.

mod basics;
mod console;
mod faults;
mod first_boot;
mod installing;
mod manual;
mod moving;
mod operations;
mod packages;
mod platforms;
mod recovery;
mod revocation;
mod rules;
mod scale;
mod ssh;
mod taking_away;
mod teams;
