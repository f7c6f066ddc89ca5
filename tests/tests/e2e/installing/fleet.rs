//! An enrolled machine with keys of each kind.

use keyvouch_tests::{Key, Machine, Service};
use serde_json::json;

pub const CONFIG: &str = Machine::SSHD_CONFIG;
pub const DROP_IN: &str = "/etc/ssh/sshd_config.d/10-keyvouch.conf";

/// A machine that has been in use: `in_file` is in ann's authorized_keys, `granted` admits her only
/// through keyvouch, and `break_glass` is root's.
pub struct Fleet {
    pub machine: Machine,
    pub service: Service,
    pub in_file: Key,
    pub granted: Key,
    pub break_glass: Key,
}

impl Fleet {
    /// Enrolled, with sshd running. `None` if the test must be skipped.
    pub fn new() -> Option<Self> {
        Machine::new().map(Self::on)
    }

    pub fn on(machine: Machine) -> Self {
        let service = Service::with_prod(json!({ "refresh_after": "0s" }));
        let [in_file, granted, break_glass] = [(); 3].map(|()| Key::ed25519());
        machine.authorize("ann", "authorized_keys", &in_file.line());
        service.grant(&granted, json!({ "account": "ann" }));
        service.grant(&break_glass, json!({ "account": "root", "break_glass": true }));
        machine.enroll(&service, "");
        Self { machine, service, in_file, granted, break_glass }
    }

    pub fn import(&self, key: &Key) {
        self.service.grant(key, json!({ "account": "ann" }));
    }
}
