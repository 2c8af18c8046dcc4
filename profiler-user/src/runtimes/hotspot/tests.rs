use proptest::prelude::*;

use super::smap::CallSites;
use super::stream::Stream;
use super::{flow, java_version, methods, service};
use crate::runtimes::machine::Flow;

#[test]
fn a_release_is_known_by_either_numbering() {
    for (release, java) in [
        ("25.472-b08", Some(8)),
        ("24.80-b11", Some(7)),
        ("11.0.30-internal+0-adhoc.conda.src", Some(11)),
        ("17.0.8+7-b1000.22", Some(17)),
        ("21+35-2513", Some(21)),
        ("25.0.2-internal-adhoc.rattler.src", Some(25)),
        ("25.0.3+9-LTS", Some(25)),
        ("", None),
    ] {
        assert_eq!(java_version(release), java, "{release}");
    }
}

#[test]
fn a_function_reads_as_its_source_does_in_every_run() {
    #[rustfmt::skip]
    let cases = [
        ("java/util/Map$Entry", "getKey", "Map.java", "java.util.Map$Entry.getKey"),
        ("shop/Cart$$Lambda$14/1418481495", "run", "", "shop.Cart$$Lambda.run"),
        ("shop/Cart$$Lambda$14+0x0000000800c01000", "run", "", "shop.Cart$$Lambda.run"),
        ("shop/Cart$$Lambda+0x00007f3c4c000a00", "run", "", "shop.Cart$$Lambda.run"),
        ("java/lang/invoke/LambdaForm$MH+0x1f", "invoke", "LambdaForm$MH", "java.lang.invoke.LambdaForm$MH.invoke"),
        ("jdk/proxy2/$Proxy31", "find", "", "jdk.proxy.$Proxy.find"),
        ("com/sun/proxy/$Proxy7", "find", "", "com.sun.proxy.$Proxy.find"),
        ("sun/reflect/GeneratedMethodAccessor12", "invoke", "", "sun.reflect.GeneratedMethodAccessor.invoke"),
        ("shop/Cart$$EnhancerBySpringCGLIB$$9f2c1e", "add", "<generated>", "shop.Cart$$EnhancerBySpringCGLIB.add"),
        ("shop/Outer$ByteBuddyConfig", "get", "Outer.java", "shop.Outer$ByteBuddyConfig.get"),
        ("shop/line_items$add_item_BANG_$fn__123", "invoke", "line_items.clj", "shop.line-items/add-item!/fn"),
        ("user$eval140$fn__141", "invoke", "a.clj", "user/eval/fn"),
        ("shop/Cart$", "$plus$plus", "Cart.scala", "shop.Cart.++"),
        ("shop/Cart", "$anonfun$update$1", "Cart.scala", "shop.Cart.$anonfun$update$1"),
    ];
    for (class, method, source, expected) in cases {
        assert_eq!(
            profiler_model::java::function(class, method, source),
            expected
        );
    }
    assert_eq!(
        profiler_model::java::file("shop/Cart$1", "Cart.kt"),
        "shop/Cart.kt"
    );
    assert_eq!(profiler_model::java::file("Main", "Main.java"), "Main.java");
    assert_eq!(
        profiler_model::java::file("a/LambdaForm$MH+0x1f", "LambdaForm$MH"),
        ""
    );
}

#[test]
fn a_service_is_its_jar_or_class_and_never_another_argument() {
    for (command, expected) in [
        (
            "/usr/bin/java -Xmx1g -jar /srv/orders-api-1.4.2-SNAPSHOT.jar secret",
            Some("orders-api"),
        ),
        (
            "java -cp secret.jar -Dkey=secret shop.Checkout secret",
            Some("Checkout"),
        ),
        (
            "java --add-opens a/b=c shop.orders.Main",
            Some("shop.orders.Main"),
        ),
        (
            "java -p mods -m shop.orders/shop.orders.Main",
            Some("shop.orders"),
        ),
        ("java --source 21 tools/Report.java secret", Some("Report")),
        ("java @options -jar shop.war", Some("shop")),
        ("java @options secret", None),
        ("java -version", None),
        ("javac Secret.java", None),
    ] {
        assert_eq!(
            service::name(command.split(' ')).as_deref(),
            expected,
            "{command}"
        );
    }
}

#[test]
fn a_line_of_inlined_kotlin_is_that_of_its_call() {
    let smap = "SMAP\nCart.kt\nKotlin\n*S Kotlin\n*F\n+ 1 Cart.kt\nCartKt\n*L\n1#1,30:1\n1557#2:31\n1628#2,3:32\n\
                *S KotlinDebug\n*F\n+ 1 Cart.kt\nCartKt\n*L\n7#1:31\n9#1:32,3\n*E\n";
    let sites = CallSites::parse(smap);
    assert_eq!(
        [30, 31, 32, 34, 35].map(|line| sites.original(line)),
        [30, 7, 9, 9, 35]
    );
}

/// Each instruction is one byte long.
fn scopes(flows: &[Flow], records: &[(u32, u32)]) -> Vec<[u32; 2]> {
    let ranges = flow::infer(&Vec::from_iter((1..).zip(flows.iter().copied())), records);
    Vec::from_iter((0..flows.len() as u32).map(|offset| flow::scopes_at(&ranges, offset)))
}

#[test]
fn code_lies_between_the_checks_around_it_and_a_loop_follows_the_last() {
    use Flow::{Branch, Call, End, Next};
    let code = [
        Branch(7),
        Next,
        Branch(8),
        Next,
        Branch(3),
        Next,
        End,
        Call,
        Call,
    ];
    let found = scopes(&code, &[(8, 100), (9, 200)]);
    assert_eq!(
        found[..6],
        [[100; 2], [100, 200], [200; 2], [200; 2], [200; 2], [200, 0]]
    );
}

#[test]
fn a_loop_that_branches_over_its_way_out_goes_by_its_poll() {
    use Flow::{Branch, End, Next};
    let code = [Next, Branch(4), Next, End, Next, Branch(0), End];
    assert_eq!(
        scopes(&code, &[(5, 100)])[..5],
        [[100; 2], [100; 2], [100, 0], [100, 0], [100; 2]]
    );
}

fn encode(mut number: u32, excluded: u32, out: &mut Vec<u8>) {
    let last_below = 192 - excluded;
    for _ in 0..4 {
        if number < last_below {
            break;
        }
        out.push((excluded + last_below + (number - last_below) % 64) as u8);
        number = (number - last_below) / 64;
    }
    out.push((excluded + number) as u8);
}

fn flows() -> impl Strategy<Value = Flow> {
    let target = || 0..48u32;
    prop_oneof![
        Just(Flow::Next),
        Just(Flow::Call),
        Just(Flow::End),
        target().prop_map(Flow::Branch),
        target().prop_map(Flow::Jump)
    ]
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_line_table_reads_back(steps in prop::collection::vec((0..300i32, -300..300i32), 0..40), avoids_zero: bool) {
        let (mut bytes, mut expected, mut at) = (Vec::new(), Vec::new(), (0, 0));
        for (further, later) in steps {
            if (1..31).contains(&further) && (0..8).contains(&later) {
                bytes.push((further << 3 | later) as u8);
            } else {
                bytes.push(0xff);
                for step in [further, later] {
                    encode((step << 1 ^ step >> 31) as u32, avoids_zero.into(), &mut bytes);
                }
            }
            at = (at.0 + further, at.1 + later);
            expected.push((at.0 as u16, at.1 as u32));
        }
        prop_assert_eq!(methods::lines(Stream::new(&bytes, avoids_zero)), None);
        bytes.push(0);
        prop_assert_eq!(methods::lines(Stream::new(&bytes, avoids_zero)), Some(expected));
    }

    #[test]
    fn any_number_reads_back(number: u32, shift in 0..32, avoids_zero: bool) {
        let mut bytes = Vec::new();
        encode(number >> shift, avoids_zero.into(), &mut bytes);
        prop_assert_eq!(Stream::new(&bytes, avoids_zero).unsigned(), Some(number >> shift));
    }

    #[test]
    fn a_call_keeps_its_own_record_in_any_code(code in prop::collection::vec(flows(), 1..40)) {
        let calls = (1..).zip(&code).filter(|it| *it.1 == Flow::Call);
        let records = Vec::from_iter(calls.map(|(end, _)| (end, end)));
        let found = scopes(&code, &records);
        prop_assert!(records.iter().all(|&(end, scope)| found[end as usize - 1] == [scope; 2]));
    }

    #[test]
    fn no_bytes_make_a_reader_panic(bytes: Vec<u8>) {
        super::fuzz(&bytes);
    }
}
