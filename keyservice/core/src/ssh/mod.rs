//! Short grants, and the routes and host keys that `keyvouch ssh` needs.

mod asking;
pub mod ending;
pub mod host_keys;
mod hosts;
mod options;
mod plan;
pub(crate) mod rights;
pub mod settings;
pub mod sql;
mod standing;

use keylist::PublicKey;
use ssh_key::SshSig;

/// Whether `armoured` is a valid SSHSIG signature of `message` by `key`.
fn has_signed(key: &PublicKey, namespace: &str, message: &str, armoured: &str) -> bool {
    let verify = || {
        let signature = SshSig::from_pem(armoured.trim())?;
        let key = ssh_key::PublicKey::from_bytes(key.blob())?;
        key.verify(namespace, message.as_bytes(), &signature)
    };
    verify().is_ok()
}
