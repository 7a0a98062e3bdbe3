#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = ferrymq::fuzz::properties(input);
});
