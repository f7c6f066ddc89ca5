//! The routes of `keyvouch bootstrap`.

use super::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
