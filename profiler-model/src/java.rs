//! The names of Java's frames: as the source has them, and the same in every run.

/// Generated classes, whose names go on with a count, a hash or an address.
const NUMBERED: &[&str] = &[
    "$$Lambda",
    "$$EnhancerBySpringCGLIB",
    "$$FastClassBySpringCGLIB",
    "$$EnhancerByCGLIB",
    "$$FastClassByCGLIB",
    "$$EnhancerByGuice",
    "$$FastClassByGuice",
    "$ByteBuddy",
    "$HibernateProxy",
    ".GeneratedConstructorAccessor",
    ".GeneratedMethodAccessor",
    ".GeneratedSerializationConstructorAccessor",
];

#[rustfmt::skip]
const CLOJURE: &[(&str, &str)] = &[
    ("_QMARK_", "?"), ("_BANG_", "!"), ("_STAR_", "*"), ("_PLUS_", "+"), ("_GT_", ">"), ("_LT_", "<"),
    ("_EQ_", "="), ("_SLASH_", "/"), ("_SINGLEQUOTE_", "'"), ("_AMPERSAND_", "&"), ("_PERCENT_", "%"), ("_", "-"),
];
#[rustfmt::skip]
const SCALA: &[(&str, &str)] = &[
    ("$plus", "+"), ("$minus", "-"), ("$times", "*"), ("$div", "/"), ("$percent", "%"), ("$colon", ":"),
    ("$less", "<"), ("$greater", ">"), ("$eq", "="), ("$bang", "!"), ("$amp", "&"), ("$bar", "|"), ("$up", "^"),
    ("$tilde", "~"), ("$hash", "#"), ("$qmark", "?"), ("$bslash", "\\"),
];

/// `class` is as the VM has it, as in `java/util/Map$Entry`. `source` is its file's name.
pub fn function(class: &str, method: &str, source: &str) -> String {
    let class = stable(class);
    match source.rsplit('.').next() {
        Some("clj" | "cljc") if class.contains('$') => clojure(&class, method),
        Some("scala") => format!("{}.{}", class.trim_end_matches('$'), scala(method)),
        _ => format!("{class}.{method}"),
    }
}

/// A class keeps its file's name alone, and its package says the folder. One that was generated has
/// no file, though the VM may make one up.
pub fn file(class: &str, source: &str) -> String {
    match class
        .split("+0x")
        .next()
        .and_then(|class| class.rsplit_once('/'))
    {
        _ if !source.contains('.') => String::new(),
        Some((package, _)) if !source.contains('/') => format!("{package}/{source}"),
        _ => source.into(),
    }
}

fn stable(class: &str) -> String {
    // The VM puts a plus before a hidden class's address, and its tool interface a dot.
    let class = class.split("+0x").next().unwrap_or_default();
    let class = class.split(".0x").next().unwrap_or_default();
    // Before there were hidden classes, such a class ended in a slash and its hash.
    let class = match class.rsplit_once('/') {
        Some((name, hash)) if hash.starts_with(|c: char| c.is_ascii_digit()) => name,
        _ => class,
    };
    let mut class = class.replace('/', ".");
    if let Some(end) = NUMBERED
        .iter()
        .find_map(|it| Some(class.find(it)? + it.len()))
    {
        let rest = &class[end..];
        if rest.starts_with('$') || rest.bytes().all(|byte| byte.is_ascii_digit()) {
            class.truncate(end);
        }
    }
    let unnumbered = |text: &str| {
        text.trim_end_matches(|c: char| c.is_ascii_digit())
            .to_owned()
    };
    match unnumbered(&class).strip_suffix(".$Proxy") {
        Some(package) if package.contains(".proxy") => unnumbered(package) + ".$Proxy",
        Some(package) => format!("{package}.$Proxy"),
        None => class,
    }
}

/// Each function is a class, as in `shop.cart$add_item_BANG_$fn__123`.
fn clojure(class: &str, method: &str) -> String {
    let parts = class.split('$').map(|part| {
        let mut part = part;
        while let Some((name, number)) = part.rsplit_once("__")
            && number.bytes().all(|byte| byte.is_ascii_digit())
            && !number.is_empty()
        {
            part = name;
        }
        let is_evaluated = part
            .strip_prefix("eval")
            .is_some_and(|it| it.parse::<u64>().is_ok());
        let part = if is_evaluated { "eval" } else { part };
        (CLOJURE.iter()).fold(part.to_owned(), |part, (code, sign)| {
            part.replace(code, sign)
        })
    });
    let name = Vec::from_iter(parts).join("/");
    match method {
        "invoke" | "invokeStatic" | "invokePrim" | "doInvoke" => name,
        _ => format!("{name}.{method}"),
    }
}

/// Only a name that is all operator is decoded, since `$up` also starts `$update`.
fn scala(method: &str) -> String {
    let decoded = (SCALA.iter()).fold(method.to_owned(), |name, (code, sign)| {
        name.replace(code, sign)
    });
    match decoded.contains(char::is_alphanumeric) {
        true => method.into(),
        false => decoded,
    }
}
