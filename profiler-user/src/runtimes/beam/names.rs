//! The names of functions and of services.

use std::path::Path;

/// As its language writes it: `lists:map/2`, `Shop.Cart.total/1`.
pub(super) fn function(module: &str, function: &str, arity: u8) -> String {
    let Some(module) = module.strip_prefix("Elixir.") else {
        return format!("{module}:{function}/{arity}");
    };
    match (function.strip_prefix('-')).and_then(|rest| rest.split_once("-fun-")) {
        Some((outer, _)) => format!("anonymous fn/{arity} in {module}.{outer}"),
        None => format!("{module}.{function}/{arity}"),
    }
}

/// The node's name, or else the script or the module that it starts with.
pub(super) fn service(command: &str) -> Option<&str> {
    // An argument that the limit has cut is no name.
    let all = Vec::from_iter(command.rsplit_once('\0')?.0.split('\0'));
    let own = all.split(|argument| *argument == "-extra").next()?;
    let after = |arguments: &[&'_ str], flags: &[&str]| {
        arguments
            .windows(2)
            .position(|pair| flags.contains(&pair[0]))
            .map(|at| all[at + 1])
    };
    let name = match (
        after(own, &["-sname", "-name"]),
        after(own, &["-s", "-run"]),
    ) {
        (Some(node), _) => node.split('@').next()?,
        (_, Some("escript")) => Path::new(after(&all, &["-extra"])?).file_stem()?.to_str()?,
        (_, module) => module?,
    };
    Some(name).filter(|name| !name.is_empty())
}
