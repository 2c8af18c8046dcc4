use proptest::prelude::*;

use super::*;

#[test]
fn only_the_command_names_its_service_after_a_script() {
    for (command, expected) in [
        (
            "lua5.4\0-l\0json\0/srv/worker.lua\0secret\0",
            Some("worker"),
        ),
        ("/usr/bin/lua\0--\0job\0", Some("job")),
        ("lua\0-e\0print(1)\0", None),
        ("luacheck\0main.lua\0", None),
        ("redis-server\0redis.conf\0", None),
    ] {
        assert_eq!(script(command), expected, "{command:?}");
    }
}

#[test]
fn a_chunk_with_no_name_does_not_show_its_text() {
    assert_eq!(instance::file(b"@shop.lua"), "shop.lua");
    assert_eq!(instance::file(b"login('hunter2')"), "[string]");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_bytes_make_a_reader_panic(
        bytes in prop::collection::vec(prop_oneof![3 => Just(0), 2 => 0..32u8, 1 => any::<u8>()], 0..600),
    ) {
        fuzz(&bytes);
    }
}
