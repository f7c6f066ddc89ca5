//! `keyvouch-node`, to which the helper hands every command but `keys`.

fn main() -> std::process::ExitCode {
    keyvouch_node::commands::main()
}
