//! What keeps a large fleet quick.

mod imports;
