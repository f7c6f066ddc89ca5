//! What `make dist` made, installed by apt and by rpm on a machine that boots.

mod contents;
mod helper;
mod service;
mod upgrade;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use keyvouch_tests::{Booted, Ran, Run};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Deb,
    Rpm,
}

/// A booted machine with `make dist`'s files in /srv/1, and their next revision in /srv/2.
struct Host {
    machine: Booted,
    format: Format,
}

/// The folder of the packages that have this revision.
fn dist(revision: u8) -> PathBuf {
    let name = if revision == 1 { "KEYVOUCH_DIST" } else { "KEYVOUCH_NEXT_DIST" };
    std::env::var_os(name).expect("run this by `make test-packages`").into()
}

/// Downloads these Debian packages once, with the dependencies that the blank root lacks.
fn download(packages: &[&str]) -> Option<PathBuf> {
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock();
    let root = fs::canonicalize(std::env::var_os("KEYVOUCH_ROOT")?).unwrap();
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("debs-{}", packages.join("-")));
    if !folder.exists() {
        let partial = folder.with_extension("partial");
        fs::create_dir_all(partial.join("archives/partial")).unwrap();
        let mut apt = Command::new("apt-get");
        apt.args(["install", "-qqy", "--download-only", "--no-install-recommends"]).args(packages);
        apt.arg(format!("-oDir={}", root.display()));
        apt.arg(format!("-oDir::State::status={}/var/lib/dpkg/status", root.display()));
        apt.arg(format!("-oDir::Cache={}", partial.display()));
        apt.args(["-oDebug::NoLocking=1", "-oAPT::Sandbox::User=root"]).run().ok();
        fs::rename(partial, &folder).unwrap();
    }
    Some(folder.join("archives"))
}

impl Host {
    /// As [`Booted::new`], with these of Debian's packages too.
    fn new(format: Format, packages: &[&str]) -> Option<Self> {
        let packages = [packages, if format == Format::Rpm { &["rpm"] } else { &[] }].concat();
        // Download first, since the machine has no network.
        let debs = (!packages.is_empty()).then(|| download(&packages)).flatten();
        let mut machine = Booted::new()?;
        let extension = if format == Format::Deb { "deb" } else { "rpm" };
        copy_all(&machine, &dist(1), extension, "/srv/1");
        copy_all(&machine, &dist(2), extension, "/srv/2");
        machine.boot();
        if let Some(debs) = debs {
            copy_all(&machine, &debs, "deb", "/srv/debian");
            machine.sh("dpkg --force-unsafe-io -i /srv/debian/*.deb").ok();
        }
        Some(Self { machine, format })
    }

    /// Debian's rpm knows nothing of the libraries that dpkg installed, hence `--nodeps`.
    #[track_caller]
    fn install(&self, name: &str, revision: u8) -> String {
        let ran = self.machine.sh(&match self.format {
            Format::Deb => format!("apt-get install -y --reinstall /srv/{revision}/{name}_*.deb"),
            Format::Rpm => format!("rpm -U --nodeps /srv/{revision}/{name}-[0-9]*.rpm"),
        });
        assert!(!ran.stderr.contains("keyvouch"), "{ran:#?}");
        ran.ok()
    }

    /// Removes the package as thoroughly as the package manager can.
    fn remove(&self, name: &str) -> Ran {
        self.machine.sh(&match self.format {
            Format::Deb => format!("apt-get purge -y {name}"),
            Format::Rpm => format!("rpm -e {name}"),
        })
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.machine.sh(script).ok()
    }

    /// Whether a unit runs the file that is installed now, and not one that was replaced.
    fn is_current(&self, unit: &str) -> bool {
        let script = format!("readlink /proc/$(systemctl show -P MainPID {unit})/exe");
        let program = self.machine.sh(&script).stdout;
        program.starts_with("/usr/bin/keyvouch") && !program.contains("(deleted)")
    }
}

fn copy_all(machine: &Booted, from: &Path, extension: &str, to: &str) {
    let files = fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|found| found == extension)) {
        machine.copy_in(&file, &format!("{to}/{}", file.file_name().unwrap().display()));
    }
}
