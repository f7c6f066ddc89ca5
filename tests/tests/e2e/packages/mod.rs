//! The packages, and what the helper does so that it can be packaged.

mod installed;
mod names;
mod old_systems;
mod unwiring;
