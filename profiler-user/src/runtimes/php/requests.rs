//! Where a build of PHP keeps the request that it is serving.

use profiler_unwind::request::plan::{Php, server};
use profiler_unwind::thread_local::ThreadLocal;

use super::threads::Threads;
use super::{arch, versions};
use crate::runtimes::Candidate;

/// With it comes the way to a thread's block of globals, if the build is thread-safe.
pub(in crate::runtimes) fn request_source(
    binary: &Candidate,
) -> Option<(Php, Option<ThreadLocal>)> {
    binary.export("sapi_module")?;
    let threads = Threads::find(binary).transpose().ok()?;
    let globals = binary.export(threads.map_or("sapi_globals", |_| "sapi_globals_offset"))?;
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
    let php = Php {
        globals: binary.elf.relative(globals.start)?,
        started: arch::SAPI_STARTED_AT,
        is_thread_safe: threads.is_some().into(),
        server,
    };
    Some((php, threads.map(|threads| ThreadLocal::by_key(threads.key))))
}
