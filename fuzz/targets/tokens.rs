//! The entry point of `src/tokens.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| trunkline_fuzz::tokens::check(input));
