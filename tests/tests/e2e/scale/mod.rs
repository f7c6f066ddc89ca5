//! What keeps a large fleet quick.

mod crowds;
mod imports;
