//! What a binary can tell of the request that a thread is serving.

use bytemuck::Zeroable;
use profiler_unwind::request::plan::{self, Plan, Variable, source};
use profiler_unwind::thread_local::ThreadLocal;

use super::{Candidate, php, published, python, thread_local};
use crate::binary::golang::{self, Internals};

const THREAD_CONTEXT: &str = "otel_thread_ctx_v1";
/// The minor versions of Go: the first whose labels are a slice, and the last that is known.
const GO_WITH_SLICES: u32 = 24;
const LAST_GO: u32 = 27;

/// Addresses are relative.
#[derive(Default)]
pub(crate) struct RequestSources {
    /// By [`source`].
    variables: [Option<ThreadLocal>; 4],
    go: Option<plan::Go>,
    php: Option<plan::Php>,
    python: Option<plan::Python>,
    /// Why it has labels that cannot be read.
    pub trouble: Option<String>,
}

impl RequestSources {
    pub fn examine(binary: &Candidate) -> Self {
        let (published, go) = (published::labels(binary), go(binary));
        let trouble = [
            published.clone().and_then(Result::err),
            go.clone().and_then(Result::err),
        ];
        let (g, go) = go.and_then(Result::ok).unzip();
        let (php, block) = php::request_source(binary).unzip();
        Self {
            variables: [
                thread_local::find(binary, THREAD_CONTEXT),
                published.and_then(Result::ok),
                g,
                block.flatten(),
            ],
            go,
            php,
            python: python::request_source(binary),
            trouble: trouble.into_iter().flatten().next(),
        }
    }

    /// A plan for the parked tasks of this binary's runtime, which have no thread-locals.
    pub fn for_tasks(&self) -> Option<Plan> {
        let mut plan = Plan::zeroed();
        match (self.go, self.python) {
            (Some(go), _) => plan.go = go,
            (_, python) => (plan.python, plan.sources) = (python?, 1 << source::PYTHON),
        }
        Some(plan)
    }

    /// Adds those that the plan has not got from another binary.
    pub fn add_to(&self, plan: &mut Plan, base: u64, file_name: &[u8]) {
        let had = plan.sources;
        let mut claim = |source: u32| {
            plan.sources |= 1 << source;
            had & 1 << source == 0
        };
        for (source, place) in (0..).zip(self.variables) {
            if let Some(place) = place.filter(|_| claim(source)) {
                plan.variables[source as usize] = Variable { base, place };
            }
        }
        if let Some(php) = self.php.filter(|_| claim(source::PHP)) {
            let globals = base.wrapping_add(php.globals);
            plan.php = plan::Php { globals, ..php };
        }
        if let Some(python) = self.python.filter(|_| claim(source::PYTHON)) {
            plan.python = python;
        }
        if let Some(go) = self.go.filter(|_| claim(source::GO)) {
            plan.go = go;
        }
        plan.library = thread_local::library_called(file_name).unwrap_or(plan.library);
    }
}

/// Where a thread has its `g`, and the way from there to the labels.
fn go(binary: &Candidate) -> Option<Result<(ThreadLocal, plan::Go), String>> {
    let go = Internals::find(binary.file, &binary.elf)?;
    let find = || {
        let (g, minor) = (go.g()?, go.minor().filter(|&minor| minor <= LAST_GO)?);
        let layout = plan::Go {
            m: g.offset("m")?.try_into().ok()?,
            curg: g.inner("m")?.offset("curg")?.try_into().ok()?,
            labels: g.offset("labels")?.try_into().ok()?,
            has_map: (minor < GO_WITH_SLICES).into(),
            is_in_register: (go.current_g()? == golang::ThreadLocal::Register).into(),
        };
        let place = match go.current_g()? {
            golang::ThreadLocal::Offset(distance) => ThreadLocal::fixed(distance as u64),
            golang::ThreadLocal::Register => ThreadLocal::fixed(0),
            golang::ThreadLocal::Slot(at) => ThreadLocal::by_distance(binary.elf.relative(at)?, 0),
        };
        Some((place, layout))
    };
    Some(find().ok_or_else(|| "this Pilotlight does not know its release of Go".into()))
}
