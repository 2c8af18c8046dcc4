//! A Perl service's default name: the script that the interpreter was given. No other argument is kept.

/// Options whose value is the rest of their word, or may follow a colon or an equals sign.
const WITH_VALUE: &[char] = &['C', 'D', 'F', 'I', 'M', 'i', 'm', 'x', ':', '='];
/// Options that are followed by code, which is nobody's business.
const WITH_CODE: &[char] = &['e', 'E'];

/// `command` has a NUL after each argument.
pub(super) fn script(command: &str) -> Option<&str> {
    // An argument that the limit has cut is no name.
    let mut words = command.rsplit_once('\0')?.0.split('\0');
    // A program that embeds Perl, or has set `$0`, has arguments of its own kind.
    let suffix = words.next()?.rsplit('/').next()?.strip_prefix("perl")?;
    (suffix.is_empty() || suffix.starts_with('5')).then_some(())?;

    let path = loop {
        match words.next()? {
            "-" => return None,
            "--" => break words.next()?,
            word if word.starts_with('-') => {
                let (flags, rest) = word.split_at(word.find(WITH_VALUE).unwrap_or(word.len()));
                if flags.contains(WITH_CODE) {
                    return None;
                } else if rest == "I" {
                    words.next();
                }
            }
            word => break word,
        }
    };
    let name = path.rsplit('/').next()?;
    Some(name.strip_suffix(".pl").unwrap_or(name)).filter(|name| !matches!(*name, "" | "-"))
}
