//! Runs the program that visits every task. aya's iterator link can be read only once.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use aya_obj::generated::{bpf_attach_type, bpf_cmd};

use super::{descriptor_field, syscall};

/// All of its clones run the program that was set last.
#[derive(Clone, Default)]
pub(crate) struct TaskIterator(Arc<Mutex<Programs>>);

#[derive(Default)]
struct Programs {
    /// A program, and its link.
    current: Option<(OwnedFd, OwnedFd)>,
    earlier_run_time: Duration,
}

impl Programs {
    fn run_time(&self) -> Duration {
        let nanos = self.current.as_ref().and_then(|(program, _)| {
            let path = format!("/proc/self/fdinfo/{}", program.as_raw_fd());
            descriptor_field(&std::fs::read_to_string(path).ok()?, "run_time_ns:")
        });
        self.earlier_run_time + Duration::from_nanos(nanos.unwrap_or(0))
    }
}

impl TaskIterator {
    fn lock(&self) -> MutexGuard<'_, Programs> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a pass that is under way.
    pub(super) fn set(&self, program: OwnedFd) -> io::Result<()> {
        let mut attributes = syscall::attributes();
        attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
        attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
        // SAFETY: there are no addresses, and the result is a link.
        let link = unsafe { syscall::create(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }?;
        let mut programs = self.lock();
        programs.earlier_run_time = programs.run_time();
        programs.current = Some((program, link));
        Ok(())
    }

    pub(super) fn run_time(&self) -> Duration {
        self.lock().run_time()
    }

    /// Visits each task in this PID namespace once. The program writes to the ring buffer, not here.
    pub fn run(&self) -> io::Result<()> {
        let programs = self.lock();
        let (_, link) = programs.current.as_ref().ok_or(ErrorKind::NotFound)?;
        let mut attributes = syscall::attributes();
        attributes.iter_create.link_fd = link.as_raw_fd() as u32;
        // SAFETY: there are no addresses, and the result is a file.
        let pass = unsafe { syscall::create(bpf_cmd::BPF_ITER_CREATE, &mut attributes) };
        let mut pass = File::from(pass?);
        loop {
            match pass.read(&mut [0]) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result.map(drop),
            }
        }
    }
}
