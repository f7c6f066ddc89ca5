//! The `keyvouch` binary. The code is in the library, which the manual page generator also uses.

/// With many connections, glibc's allocator took a fifth of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    keyvouch::main()
}
