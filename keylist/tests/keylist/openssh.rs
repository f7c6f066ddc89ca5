//! The real `ssh-keygen`, run in a scratch folder.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use keylist::Fingerprint;

use crate::fixtures::parse;

pub struct Keygen(PathBuf);

impl Keygen {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let unique = NEXT.fetch_add(1, Ordering::Relaxed);
        let name = format!("keylist-{}-{unique}", std::process::id());
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }

    pub fn run(&self, args: &[&str]) -> Output {
        let mut command = Command::new("ssh-keygen");
        command.args(args).current_dir(&self.0).stdin(Stdio::null());
        command.output().expect("ssh-keygen must be on the PATH; install OpenSSH's client")
    }

    #[track_caller]
    fn succeed(&self, args: &[&str]) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "ssh-keygen {args:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes the private key `name` and returns its public line.
    pub fn generate(&self, name: &str, kind: &str, bits: &str) -> String {
        self.succeed(&["-q", "-t", kind, "-b", bits, "-N", "", "-C", "a comment", "-f", name]);
        self.read(&format!("{name}.pub"))
    }

    /// The line of a certificate for the key on `line`, signed by the private key `authority`.
    pub fn certify(&self, authority: &str, line: &str) -> String {
        self.write("subject.pub", line);
        self.succeed(&["-q", "-s", authority, "-I", "id", "-n", "core", "subject.pub"]);
        self.read("subject-cert.pub")
    }

    #[track_caller]
    pub fn fingerprint(&self, line: &str) -> Fingerprint {
        self.write("asked.pub", line);
        parse(self.succeed(&["-l", "-E", "sha256", "-f", "asked.pub"]).split(' ').nth(1).unwrap())
    }
}

impl Drop for Keygen {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}
