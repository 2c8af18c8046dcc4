//! One process of Node.js or Deno. The frames that the step has pushed are named from its heap.

use std::sync::Arc;

use profiler_unwind::frame::Frame;
use profiler_unwind::runtime::v8::heap::Tagged;
use profiler_unwind::runtime::v8::{CodeStamp, Position, Tier};

use super::compiled::Compiled;
use super::functions::{Heap, Scripts};
use super::versions::{Build, Host};
use crate::runtimes::cache::Cache;
use crate::runtimes::launchers::{self, Launcher};
use crate::runtimes::source_maps::Loader;
use crate::runtimes::{Functions, Instance, Sources};

const CACHE_BYTES: usize = 8 << 20;
/// A collection that spoils one reading is unlikely to spoil the next.
const ATTEMPTS: usize = 2;

pub(super) struct Attached {
    pid: u32,
    build: Arc<Build>,
    scripts: Scripts,
    maps: Loader,
    /// By function key.
    compiled: Cache<(u64, Tier, CodeStamp), Arc<Compiled>>,
}

impl Attached {
    pub fn new(pid: u32, build: Arc<Build>) -> Self {
        Self {
            pid,
            scripts: Cache::new(CACHE_BYTES),
            maps: match build.version.host {
                Host::Node => Loader::default(),
                Host::Deno => Loader::for_deno(build.version.port_mark),
            },
            build,
            compiled: Cache::new(CACHE_BYTES),
        }
    }
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        let [key, shared, stamp] = frame.words;
        let (position, stamp) = (Position(frame.small), CodeStamp(stamp));
        let tier = position.tier();
        let id = (key, tier, stamp);
        let compiled = self.compiled.get(&id).or_else(|| {
            let mut heap = Heap {
                build: &self.build,
                memory: sources,
                pid: self.pid,
                maps: &mut self.maps,
                scripts: &mut self.scripts,
            };
            let read = |_| Compiled::read(&mut heap, key, Tagged(shared), tier, stamp);
            let compiled = Arc::new((0..ATTEMPTS).find_map(read)?);
            self.compiled.put(id, compiled.clone(), compiled.bytes());
            Some(compiled)
        })?;
        compiled.at(tier, position.offset()).map(Functions::from)
    }

    fn heap_bytes(&self) -> usize {
        self.scripts.bytes() + self.compiled.bytes()
    }

    fn renew(&mut self) {
        self.scripts.renew();
        self.compiled.renew();
    }

    fn service_name(&self) -> Option<String> {
        let launcher = match self.build.version.host {
            Host::Node => Launcher::Node,
            Host::Deno => Launcher::Deno,
        };
        launchers::service(launcher, self.pid)
    }
}
