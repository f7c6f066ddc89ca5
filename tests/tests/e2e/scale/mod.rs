//! What keeps a large fleet quick.

mod crowds;
mod fleet;
mod imports;
