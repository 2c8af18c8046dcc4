//! The one demangling rule, for names from any source: try Rust, then C++, else leave the name.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// Back references let a short name expand exponentially. Longer results are cut and end in `…`.
const MAX_OUTPUT: usize = 4096;
const MAX_INPUT: usize = 64 << 10;
const MAX_ATTEMPTS: usize = 4;

/// Demangles a name, also after a prefix such as `wasm[0]::function[7]::` or `JS:`.
///
/// Rust names lose their hash and `.llvm.123` suffix. C++ names lose their parameters and
/// return type, as in perf and pprof.
pub fn demangle(name: &str) -> Cow<'_, str> {
    if name.len() > MAX_INPUT {
        return Cow::Borrowed(name);
    }
    for start in mangled_starts(name).take(MAX_ATTEMPTS) {
        let (prefix, rest) = name.split_at(start);
        let (mangled, suffix) = rest.split_at(rest.find(ends_symbol).unwrap_or(rest.len()));
        let mangled = without_llvm_suffix(mangled);
        if let Some(plain) = rust(mangled).or_else(|| cpp(mangled)) {
            return Cow::Owned([prefix, &plain, suffix].concat());
        }
    }
    without_rust_hash(name)
}

/// Where `_Z` or `_R` begins a word.
fn mangled_starts(name: &str) -> impl Iterator<Item = usize> {
    let bytes = name.as_bytes();
    (0..bytes.len()).filter(move |&at| {
        matches!(bytes[at..], [b'_', b'Z' | b'R', ..])
            && name[..at].chars().next_back().is_none_or(ends_symbol)
    })
}

fn ends_symbol(c: char) -> bool {
    c.is_ascii() && !c.is_ascii_alphanumeric() && !matches!(c, '_' | '$' | '.')
}

fn without_llvm_suffix(name: &str) -> &str {
    match name.rsplit_once(".llvm.") {
        Some((base, id)) if id.bytes().all(|byte| byte.is_ascii_hexdigit()) => base,
        _ => name,
    }
}

/// Wasm linkers write Rust names already demangled, but still with `::h` and 16 hex digits.
fn without_rust_hash(name: &str) -> Cow<'_, str> {
    let Some((path, rest)) = name.rsplit_once("::h") else {
        return Cow::Borrowed(name);
    };
    let (hash, suffix) = rest.split_at(rest.find(ends_symbol).unwrap_or(rest.len()));
    let hash = without_llvm_suffix(hash);
    if hash.len() != 16 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Cow::Borrowed(name)
    } else if suffix.is_empty() {
        Cow::Borrowed(path)
    } else {
        Cow::Owned([path, suffix].concat())
    }
}

fn rust(name: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(name).ok()?;
    bounded(|output| write!(output, "{demangled:#}"))
}

fn cpp(name: &str) -> Option<String> {
    let symbol = cpp_demangle::Symbol::new(name.as_bytes()).ok()?;
    let options = DemangleOptions::new().no_params().no_return_type();
    bounded(|output| symbol.structured_demangle(output, &options))
}

fn bounded(write: impl FnOnce(&mut Output) -> fmt::Result) -> Option<String> {
    let mut output = Output::default();
    match write(&mut output) {
        _ if output.full => Some(output.text + "…"),
        Ok(()) if !output.text.is_empty() => Some(output.text),
        _ => None,
    }
}

#[derive(Default)]
struct Output {
    text: String,
    full: bool,
}

impl Write for Output {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let fits = piece.floor_char_boundary(MAX_OUTPUT - self.text.len());
        self.text.push_str(&piece[..fits]);
        self.full |= fits < piece.len();
        if self.full { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn rust_then_cpp_with_or_without_a_prefix() {
        for (mangled, plain) in [
            ("_ZN4demo5inner17h0123456789abcdefE", "demo::inner"),
            ("_ZN4demo5inner17h0123456789abcdefE.llvm.123", "demo::inner"),
            ("_RNvCs15kBYyAo9fc_4demo5inner", "demo::inner"),
            ("_RNvCs15kBYyAo9fc_4demo5inner.llvm.9", "demo::inner"),
            ("demo::inner::h0123456789abcdef", "demo::inner"),
            ("_ZN4shop4Cart5totalEi", "shop::Cart::total"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZL4spinv.llvm.77", "spin"),
        ] {
            assert_eq!(demangle(mangled), plain);
            for (before, after) in [("wasm[0]::function[7]::", ""), ("JS:", "-3-turbofan")] {
                let name = format!("{before}{mangled}{after}");
                assert_eq!(demangle(&name), format!("{before}{plain}{after}"));
            }
        }
    }

    #[test]
    fn other_names_are_left_alone() {
        // `i` and `f` are C++ types, and rustc-demangle accepts `ZN..E` without its underscore.
        for name in [
            "",
            "main",
            "i",
            "f",
            "ZN3fooE",
            "_Z",
            "_Read",
            "my_Z3foov",
            "main._Z3foov",
            "a::hash",
            "net/http.(*conn).serve",
            "é_Z",
        ] {
            assert_eq!(demangle(name), name);
        }
    }

    #[test]
    fn an_exploding_name_is_cut() {
        let mut name = "_Z1fI1AIiiE".to_owned();
        for digit in "123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars() {
            name += &format!("S0_IS{digit}_S{digit}_E");
        }
        name += "Evv";
        let plain = demangle(&name);
        assert!(plain.starts_with("f<A<int, int>, A<A<int, int>"), "{plain}");
        assert!(plain.ends_with('…') && plain.len() <= MAX_OUTPUT + 3);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_rust_path_comes_back(parts in prop::collection::vec("[a-g][a-z_]{0,9}", 1..5), hash: u64) {
            let path: String = parts.iter().map(|part| format!("{}{part}", part.len())).collect();
            let name = format!("_ZN{path}17h{hash:016x}E");
            prop_assert_eq!(demangle(&name), parts.join("::"));
        }

        #[test]
        fn any_text_gives_bounded_text(name in "(\\PC{0,4}(_Z|_ZN|_R|::h)[0-9A-Za-z_$.]{0,24}){1,3}") {
            prop_assert!(demangle(&name).len() <= name.len() + MAX_OUTPUT + 3);
        }
    }
}
