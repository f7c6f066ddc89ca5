//! Enrolling and serving nodes.

mod enrolment;
mod fleet;
mod queue;
