//! The entry point of `src/envelope.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| trunkline_fuzz::envelope::check(input));
