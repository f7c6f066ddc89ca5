//! What a node gets from the service: heads, the other signed objects, and pages. The input's first
//! byte selects which of these the remaining bytes are parsed as.

#![no_main]

mod pages;
mod signed;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match bytes {
    [b'b', payload @ ..] => signed::bootstrap(payload),
    [b'c', payload @ ..] => signed::certificate(payload),
    [b'e', json @ ..] => signed::envelope(json),
    [b'h', payload @ ..] => signed::head(payload),
    [b'r', payload @ ..] => signed::root(payload),
    [b'p', pages @ ..] => pages::check(pages),
    _ => {}
});
