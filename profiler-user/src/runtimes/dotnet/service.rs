//! A service's name from the assembly that `dotnet` runs. A program's own host has that name already.

/// `arguments` start with the program's name.
///
/// Any other argument may be a secret, so the assembly has to come first after the host's options.
pub(super) fn name<'a>(mut arguments: impl Iterator<Item = &'a str>) -> Option<String> {
    (arguments.next()?.rsplit('/').next()? == "dotnet").then_some(())?;
    let mut argument = arguments.next()?;
    if argument == "exec" {
        argument = arguments.next()?;
    }
    // Each of the host's options has a value.
    while argument.starts_with("--") {
        argument = arguments.nth(1)?;
    }
    let (name, extension) = argument.rsplit('/').next()?.rsplit_once('.')?;
    let is_assembly = ["dll", "exe"]
        .iter()
        .any(|it| extension.eq_ignore_ascii_case(it));
    (is_assembly && !name.is_empty()).then(|| name.into())
}
