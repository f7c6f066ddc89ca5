//! What keeps a large fleet quick.
