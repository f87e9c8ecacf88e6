#![no_main]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rackd_fuzz::terminal(bytes);
});
