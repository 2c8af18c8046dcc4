use proptest::prelude::*;

use super::*;

#[test]
fn functions_read_as_their_languages_write_them() {
    for (module, function, expected) in [
        ("lists", "map", "lists:map/2"),
        ("Elixir.Shop.Cart", "total", "Shop.Cart.total/2"),
        (
            "Elixir.Shop",
            "-open/1-fun-0-",
            "anonymous fn/2 in Shop.open/1",
        ),
    ] {
        assert_eq!(names::function(module, function, 2), expected);
    }
}

#[test]
fn a_service_is_its_node_its_script_or_its_module() {
    for (command, expected) in [
        ("beam.smp -- -s shop -sname billing@host ", Some("billing")),
        (
            "beam.smp -- -setcookie secret -s rabbit boot ",
            Some("rabbit"),
        ),
        (
            "beam.smp -run escript start -extra /bin/rebar3 -name x ",
            Some("rebar3"),
        ),
        ("beam.smp -noshell -extra -name secret ", None),
    ] {
        assert_eq!(names::service(&command.replace(' ', "\0")), expected);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_frame_lasts_from_its_making_to_its_end() {
    // sub rsp, 24; jz +5; add rsp, 24; ret; nop
    let code = [
        0x48, 0x83, 0xec, 24, 0x74, 5, 0x48, 0x83, 0xc4, 24, 0xc3, 0x90,
    ];
    let slots = [0, 4, 6, 10, 11].map(|offset| frames::slots(&code, offset));
    assert_eq!(slots, [0, 3, 3, 0, 3]);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_bytes_make_a_reader_panic(words in prop::collection::vec(prop_oneof![0..512u64, any::<u64>()], 0..64)) {
        fuzz(bytemuck::cast_slice(&words));
    }
}
