#![no_main]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = rackd_fuzz::sntp(bytes));
