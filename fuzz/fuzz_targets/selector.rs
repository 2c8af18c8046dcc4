//! Any text as a selector, or as the pattern in one. Reading it and matching with it keep to its charge.

#![no_main]

mod budget;

use profiler_collector::fuzzing::within;
use profiler_model::Selector;

/// What the largest selector takes, with its syntax tree.
const COMPILING_BYTES: usize = 20 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, body)) = budget::expand(input) else {
        return;
    };
    let text = String::from_utf8_lossy(&body[..body.len().min(8000)]);
    let text = if choices & 1 == 0 {
        text.into()
    } else {
        format!("{{a=~`{text}`}}")
    };
    match within("compiling", COMPILING_BYTES, || text.parse::<Selector>()) {
        Ok(selector) => within("matching", selector.bytes() + 4096, || {
            for matcher in selector.matchers() {
                matcher.accepts(&text[..text.floor_char_boundary(200)]);
            }
        }),
        Err(error) => assert!(!error.to_string().contains('\n'), "an error is one line"),
    }
});
