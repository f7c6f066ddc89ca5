//! `keyvouch-helper`, which sshd runs. It must use nothing of `keyvouch_node`.

fn main() -> std::process::ExitCode {
    keyvouch_lookup::main()
}
