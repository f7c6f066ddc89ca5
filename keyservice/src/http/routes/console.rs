//! The routes of `keyvouch console`.

use super::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
