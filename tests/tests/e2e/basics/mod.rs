//! The main job: admitting and refusing keys, online and offline.

mod login;
