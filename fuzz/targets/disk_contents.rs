#![no_main]
libfuzzer_sys::fuzz_target!(
    // A panic in another crate's reader is caught, and is no fault. One that escapes still is.
    init: {
        let abort = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if panic.location().is_none_or(|it| !it.file().contains("/registry/src/")) {
                abort(panic);
            }
        }));
    },
    |bytes: &[u8]| {
        rackd_fuzz::disk_contents(bytes);
    }
);
