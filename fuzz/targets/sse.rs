//! The entry point of `src/sse.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| trunkline_fuzz::sse::check(input));
