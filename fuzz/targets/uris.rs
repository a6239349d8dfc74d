//! The entry point of `src/uris.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| trunkline_fuzz::uris::check(input));
