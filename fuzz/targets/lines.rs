//! The entry point of `src/lines.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| trunkline_fuzz::lines::check(input));
