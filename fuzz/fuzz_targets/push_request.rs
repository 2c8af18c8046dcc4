//! Any bytes as a push of Pyroscope's, or as the pprof file in one, and then every query about it.

#![no_main]

mod budget;

/// One length-delimited field.
fn field(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = [0, 7, 14, 21].map(|shift| (content.len() >> shift) as u8 | 0x80);
    [&[tag << 3 | 2][..], &length, &[0], content].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, body)) = budget::expand(input) else {
        return;
    };
    let (kind, body) = match choices & 3 {
        0 => ("application/json", body),
        1 => ("application/proto", body),
        _ => ("application/proto", field(1, &field(2, &field(1, &body)))),
    };
    budget::stored(choices & 4 != 0, |subject| {
        let reply = subject.call(
            "POST",
            "/push.v1.PusherService/Push",
            &[("content-type", kind)],
            body,
        );
        reply.status == 200
    });
});
