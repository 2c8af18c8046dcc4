use super::*;

#[test]
fn the_script_is_found_among_the_options() {
    for (command, expected) in [
        ("luajit /srv/worker.lua --queue mail", Some("worker")),
        ("luajit -joff -O3 -l strict -j v jobs", Some("jobs")),
        ("luajit -e secret() -- -odd.lua", Some("-odd")),
        ("luajit -e secret()", None),
        ("luajit - password", None),
        ("luajit -bg in.lua out.raw", None),
        ("luajit", None),
    ] {
        let command = command.replace(' ', "\0") + "\0";
        assert_eq!(service::script(&command), expected, "{command:?}");
    }
}

#[test]
fn a_slot_belongs_to_the_local_that_is_alive_in_it() {
    // `a` for bytecodes 1 to 200, `b` for 2 and 3, and a loop's generator from 5.
    let all = b"a\0\x01\xc8\x01b\0\x01\x02\x04\x03\x09\0";
    for (slot, position, expected) in [
        (0, 0, None),
        (0, 200, Some("a")),
        (1, 3, Some("b")),
        (1, 4, None),
        (1, 5, Some("(for generator)")),
        (0, 201, None),
    ] {
        let expected = expected.map(str::as_bytes);
        assert_eq!(names::local(all, slot, position), expected, "{position}");
    }
}

#[test]
fn the_version_ends_where_its_number_does() {
    let banner = b"\0LuaJIT 2.1.0-beta3 -- Copyright";
    assert_eq!(version(banner), Some("LuaJIT 2.1.0-beta3"));
    assert_eq!(version(b"LuaJIT control"), None);
}

#[test]
fn other_code_is_refused_with_a_reason() {
    assert!(!arch::is_vm(&[0x90; 12_000]));
    let why = arch::read(&[0x90; 12_000]).unwrap_err();
    assert_eq!(why, "in a build whose record of a trace is not known");
}

#[test]
fn junk_is_read_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let length = random.usize(..400);
        let bytes = std::iter::repeat_with(|| random.u8(..) >> random.u8(..8));
        fuzz(&Vec::from_iter(bytes.take(length)));
    }
}
