//! What the console needs beyond the API's operations: its sign-ins, and reads that are counted or
//! paged for a screen. Each read takes the role that the API asks for the same facts.

mod activity;
mod grants;
mod health;
mod profiles;
mod sign_ins;

pub use activity::Activity;
pub use grants::{AnyGrant, KeyChoice, Way};
pub use health::{Concern, Health};
pub use profiles::{Found, KeyProfile, PersonProfile};
pub use sign_ins::ConsoleSecret;

pub use crate::store::console::{
    Clipped, CoverFilter, DriftingNode, ListedNode, LoginsOf, MOST_COUNTED, NodeState, Part, Place,
    ROWS,
};
