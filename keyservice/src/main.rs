//! The `keyvouch` binary. The code is in the library, which the manual page generator also uses.

fn main() -> std::process::ExitCode {
    keyvouch::main()
}
