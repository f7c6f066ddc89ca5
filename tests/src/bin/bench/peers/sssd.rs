//! SSSD in front of a slapd that holds one key for each of many people.

use std::fs;
use std::process::Command;

use keyvouch_tests::{Daemon, Key, Run, eventually, scratch};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{FILES, Peer, Unpacked, account};
use crate::measure::{family, memory, printing, status};

/// How many people SSSD caches at the start. Only they are looked up.
const CACHED: usize = 20;

/// Run only one at a time, since two would share a socket.
pub struct Sssd {
    daemon: Daemon,
    unpacked: Unpacked,
    _folder: TempDir,
}

impl Sssd {
    pub fn start(people: usize, cache_seconds: u64) -> Peer<Self> {
        let unpacked = Unpacked::find("sssd")?;
        std::env::var_os("KEYVOUCH_SSSD_SOCKETS").ok_or("SSSD needs root and mount namespaces")?;
        let folder = scratch();
        let config = fs::read_to_string(format!("{FILES}/sssd.conf")).unwrap();
        let config = format!("{config}entry_cache_timeout = {cache_seconds}\n");
        fs::write(folder.path().join("sssd.conf"), config).unwrap();
        let top = "dn: dc=example\nobjectClass: domain\ndc: example\n\n".to_owned();
        let entries = String::from_iter((0..people).map(person));
        fs::write(folder.path().join("people.ldif"), top + &entries).unwrap();

        let daemon = super::start("sssd", folder.path());
        let mut sssd = Self { daemon, unpacked, _folder: folder };
        for number in 0..CACHED {
            eventually("SSSD answers", || {
                assert!(sssd.daemon.is_running(), "SSSD did not start");
                sssd.lookup(number).run().stdout.starts_with("ssh-")
            });
        }
        Ok(sssd)
    }

    fn lookup(&self, number: usize) -> Command {
        let mut command = Command::new(self.unpacked.program("sss_ssh_authorizedkeys"));
        command.env_clear().arg(account(number));
        command
    }

    pub fn time(&self, turn: usize) -> f64 {
        printing(&mut self.lookup(turn % CACHED), &Key::numbered(turn % CACHED))
    }

    /// The total RSS of SSSD's daemons, in MiB.
    pub fn memory(&self) -> f64 {
        self.processes("sssd").map(|process| memory(process, "VmRSS")).sum()
    }

    pub fn freeze_directory(&self) {
        let slapd = self.processes("slapd").next().unwrap();
        kill_process(Pid::from_raw(slapd as i32).unwrap(), Signal::STOP).unwrap();
    }

    fn processes(&self, named: &str) -> impl Iterator<Item = u32> {
        let family = family(self.daemon.id()).into_iter();
        family.filter(move |&process| status(process, "Name").starts_with(named))
    }
}

fn person(number: usize) -> String {
    let (name, id, key) = (account(number), 100_000 + number, Key::numbered(number));
    format!(
        "dn: uid={name},dc=example\nobjectClass: account\nobjectClass: posixAccount\n\
         objectClass: ldapPublicKey\nuid: {name}\ncn: {name}\nuidNumber: {id}\ngidNumber: {id}\n\
         homeDirectory: /\nsshPublicKey: {key}\n\n"
    )
}
