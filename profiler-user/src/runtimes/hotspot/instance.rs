//! One JVM. The frames that the step has pushed are named from its metadata.

use std::sync::Arc;

use profiler_model::Language;
use profiler_unwind::frame::Frame;
use profiler_unwind::instance::{InstanceData, Owner};
use profiler_unwind::memory::Memory;
use profiler_unwind::record::Sample;
use profiler_unwind::runtime::hotspot::{Kind, Position};
use profiler_unwind::walk::owner_key;

use super::methods::Methods;
use super::objects::Objects;
use super::scopes::Inferred;
use super::tables::STUB_LIST;
use super::threads::Threads;
use super::vm::{Known, Vm};
use super::{Jvm, service};
use crate::process::{Remote, procfs};
use crate::runtimes::cache::Cache;
use crate::runtimes::{Changes, Functions, Instance, NamedFrame, Recall, Sources, Update};

/// For each of three.
const CACHE_BYTES: usize = 3 << 20;
const MAX_STUBS: usize = 1024;
const MAX_STUB_NAME_BYTES: u64 = 128;

pub(super) struct Attached {
    pid: u32,
    jvm: Arc<Jvm>,
    known: Option<Known>,
    methods: Methods,
    inferred: Inferred,
    /// By compile id or a stub's address, and position.
    places: Cache<(u64, Position), Functions>,
    stubs: Vec<Stub>,
    /// See [`Vm::objects`].
    objects: Option<Option<Objects>>,
    has_news: bool,
    threads: Threads,
}

/// A `StubCodeDesc`: its address, and the start and end of its code.
type Stub = (u64, [u64; 2]);

impl Attached {
    pub fn new(pid: u32, jvm: Arc<Jvm>) -> Self {
        Self {
            pid,
            jvm,
            known: None,
            methods: Cache::new(CACHE_BYTES),
            inferred: Cache::new(CACHE_BYTES),
            places: Cache::new(CACHE_BYTES),
            stubs: Vec::new(),
            objects: None,
            has_news: false,
            threads: Threads::default(),
        }
    }
}

fn vm<'a, M: Memory>(
    jvm: &'a Jvm,
    known: &'a mut Option<Known>,
    base: u64,
    memory: &'a M,
) -> Option<Vm<'a, M>> {
    if known.as_ref().is_none_or(|known| known.base != base) {
        *known = Known::read(jvm, base, memory);
    }
    let known = known.as_ref()?;
    Some(Vm { jvm, known, memory })
}

impl<M: Memory> Vm<'_, M> {
    /// An intrinsic shares its blob with many others, and has its own name in a list. That grows at
    /// its head, and each entry is the next one, a group, a name and the addresses.
    fn stub(&self, blob_name: u64, address: u64, stubs: &mut Vec<Stub>) -> Option<NamedFrame> {
        let (head, newest) = (self.global(STUB_LIST), stubs.last().map_or(0, |it| it.0));
        let addresses_at = if self.jvm.version.numbers_stubs {
            32
        } else {
            24
        };
        let new = std::iter::successors(head, |&entry| self.memory.read(entry))
            .take_while(|&entry| entry != 0 && entry != newest)
            .map_while(|entry| Some((entry, self.memory.read(entry.wrapping_add(addresses_at))?)));
        let new = Vec::from_iter(new.take(MAX_STUBS.saturating_sub(stubs.len())));
        stubs.extend(new.into_iter().rev());
        let name = match stubs
            .iter()
            .find(|(_, [start, end])| (start..end).contains(&&address))
        {
            Some((entry, _)) => self.memory.read(entry.wrapping_add(16))?,
            None => blob_name,
        };
        let name = self.c_string(name, MAX_STUB_NAME_BYTES)?;
        Some(NamedFrame::new(
            format!("{} [stub]", name.trim_start_matches('_')),
            Language::Java,
        ))
    }
}

impl Instance for Attached {
    fn name(&mut self, frame: Frame, sources: &Sources) -> Option<Functions> {
        let frame = frame.script()?;
        let ([address, which, base], position) = (frame.words, Position(frame.small));
        if let Some(known) = self.places.get(&(which, position)) {
            return Some(known);
        }
        let vm = vm(&self.jvm, &mut self.known, base, sources)?;
        let functions = Functions::from(match position.kind() {
            Kind::Interpreted => {
                let method = vm.method(address, Some(which), &mut self.methods)?;
                vec![method.at(Some(position.offset()))]
            }
            Kind::Stub => vec![vm.stub(address, which, &mut self.stubs)?],
            _ => vm.compiled(
                address,
                which as u32,
                position,
                (&mut self.methods, &mut self.inferred),
            )?,
        });
        (self.places).put(
            (which, position),
            functions.clone(),
            size_of_val(&*functions),
        );
        Some(functions)
    }

    fn has_news(&self) -> bool {
        self.has_news
    }

    fn refresh(&mut self, _: &Changes) -> Vec<Update> {
        let is_due = std::mem::take(&mut self.has_news);
        let objects = self.objects.iter().flatten().filter(|_| is_due);
        Vec::from_iter(objects.map(|it| Update::Data(InstanceData::new(&it.heap))))
    }

    fn heap_bytes(&self) -> usize {
        self.methods.bytes() + self.inferred.bytes() + self.places.bytes() + self.threads.bytes()
    }

    fn renew(&mut self) {
        self.methods.renew();
        self.inferred.renew();
        self.places.renew();
    }

    fn service_name(&self) -> Option<String> {
        service::name(procfs::command_line(self.pid)?.split('\0'))
    }

    /// Every thread is asked about soon after its first sample, so this is also when the step
    /// learns the heap's layout.
    fn thread_name(&mut self, sample: &Sample, recall: Recall) -> Option<Arc<str>> {
        let owner: Owner = bytemuck::cast(recall(owner_key(sample.image))?);
        let memory = Remote(self.pid);
        let vm = vm(&self.jvm, &mut self.known, owner.base(), &memory)?;
        if self.objects.is_none() {
            self.objects = vm.objects();
            self.has_news = self.objects.iter().flatten().any(|it| it.has_chunks);
        }
        let objects = self.objects.as_ref()?.as_ref()?;
        (self.threads).name(sample.thread_pointer, sample.time, &vm, objects)
    }
}
