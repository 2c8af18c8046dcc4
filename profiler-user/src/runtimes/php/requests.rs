//! Where a build of PHP keeps the request that it is serving.

use profiler_unwind::request::plan::{Php, server};

use super::{arch, versions};
use crate::runtimes::Candidate;

pub(in crate::runtimes) fn request_source(binary: &Candidate) -> Option<Php> {
    // A thread-safe build has no such variable.
    let globals = binary.export("sapi_globals")?;
    versions::offsets(&versions::of(binary)?).ok()?;
    let exports = |name| binary.export(name).is_some();
    let server = if exports("php_module") || exports("php7_module") {
        server::APACHE
    } else if exports("php_cli_get_shell_callbacks") {
        server::BUILT_IN
    } else {
        // In any other server API the step finds no table with the variable's hash and name.
        server::FAST_CGI
    };
    Some(Php {
        globals: binary.elf.relative(globals.start)?,
        started: arch::SAPI_STARTED_AT,
        server,
    })
}
