//! The name that the commands `luajit` and `lua` give their service: its script.

use std::path::Path;

use crate::process::procfs;

pub(in crate::runtimes) fn name(pid: u32) -> Option<String> {
    script(&procfs::command_line(pid)?).map(str::to_owned)
}

pub(in crate::runtimes) fn script(command: &str) -> Option<&str> {
    // An argument that the limit has cut is no name.
    let mut arguments = command.rsplit_once('\0')?.0.split('\0').skip(1);
    let path = loop {
        match arguments.next()? {
            "--" => break arguments.next()?,
            "-e" | "-l" | "-j" => drop(arguments.next()),
            // The script is the standard input, or what follows is only compiled.
            option if option == "-" || option.starts_with("-b") => return None,
            option if option.starts_with('-') => {}
            path => break path,
        }
    };
    let name = Path::new(path).file_name()?.to_str()?;
    Some(name.strip_suffix(".lua").unwrap_or(name)).filter(|name| !["", "-"].contains(name))
}
