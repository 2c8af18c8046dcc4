//! The names that HHVM gives to its code, as a PHP programmer would write them.

use profiler_model::Language;

use super::NamedFrame;

/// `None` for a name of any other form, such as those of HHVM's stubs.
pub(super) fn frame(written: &str) -> Option<NamedFrame> {
    // A pattern follows, which is the program's text. In a perf map it is quoted.
    if written
        .trim_start_matches('"')
        .starts_with("HHVM::pcre_jit::")
    {
        return Some(NamedFrame::new("HHVM::pcre_jit", Language::Jit));
    }
    let rest = written.strip_prefix("PHP::")?;
    // The file is left out on request. No class has these letters in its name.
    let with_file = rest
        .split_once("::")
        .filter(|(file, _)| file.contains(['/', '.']));
    let (file, name) = with_file.unwrap_or(("", rest));
    let name = name.strip_suffix("$prologue").unwrap_or(name);
    let closure = (name.strip_prefix("Closure$")).and_then(|it| it.strip_suffix("::__invoke"));
    let name = match closure {
        Some(owner) => format!("{{closure:{}}}", owner.split(';').next()?),
        None if name == "__pseudoMain" => "{main}".into(),
        None => name.into(),
    };
    (!name.is_empty()).then(|| NamedFrame {
        file: file.into(),
        ..NamedFrame::new(name, Language::Php)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_prefix_and_keep_their_file() {
        for (written, expected) in [
            (
                r"PHP::/srv/a.hack::Shop\Cart::total",
                Some((r"Shop\Cart::total", "/srv/a.hack")),
            ),
            ("PHP::a.php::total$prologue", Some(("total", "a.php"))),
            (
                "PHP::/:systemlib.php::HH\\Vec\\map",
                Some(("HH\\Vec\\map", "/:systemlib.php")),
            ),
            ("PHP::Cart::total", Some(("Cart::total", ""))),
            ("PHP::/a.php::__pseudoMain", Some(("{main}", "/a.php"))),
            (
                "PHP::/a.php::Closure$Cart::total#2::__invoke$prologue",
                Some(("{closure:Cart::total#2}", "/a.php")),
            ),
            (
                "PHP::Closure$main;1397::__invoke",
                Some(("{closure:main}", "")),
            ),
            (
                r#""HHVM::pcre_jit::^secret\\d+""#,
                Some(("HHVM::pcre_jit", "")),
            ),
            ("HHVM::enterTCHelper", None),
            ("HPHP::f_strlen(HPHP::String const&)", None),
            ("PHP::", None),
        ] {
            let found = frame(written);
            let found = found.as_ref().map(|it| (&*it.function, &*it.file));
            assert_eq!(found, expected, "{written}");
        }
    }
}
