//! `keyvouch-helper`: see [`keyvouch_helper::commands`].

fn main() -> std::process::ExitCode {
    keyvouch_helper::commands::main()
}
