//! Short grants, host keys and jumps.

use super::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
