//! The entry point of `src/variables.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| trunkline_fuzz::variables::check(input));
