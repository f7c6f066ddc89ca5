//! `keyvouch`: see [`keyvouch::cli`].

fn main() -> std::process::ExitCode {
    keyvouch::main()
}
