//! The thread that names generated code. It runs ahead of the naming thread, since that one may be
//! busy with a large binary while the code is dropped.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use super::Message;
use super::holder::Holder;
use super::locations::kernel_addresses;
use crate::host;
use crate::pipeline::generated::bpf::Programs;
use crate::pipeline::generated::{Generated, Jit, News};
use crate::pipeline::options::Options;
use crate::pipeline::raw::{Batch, RawSample};
use crate::runtimes::JitSample;

/// As the sampling thread's.
const NICENESS: i32 = -10;

/// Passes messages on in their order, with [`RawSample::generated`] filled in.
pub(super) fn start(
    messages: Receiver<Message>,
    options: &Options,
) -> io::Result<Receiver<Message>> {
    let (queue, relayed) = channel();
    let descriptors = host::descriptors::available();
    let (cpus, mut holder) = (options.cpus.clone(), Holder::new(options.is_continuous));
    let run = move || {
        cpus.avoid_spared();
        // It takes CAP_SYS_NICE, and is only a help.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let (mut jit, mut programs) = (Jit::new(descriptors), Programs::default());
        loop {
            match messages.recv_timeout(jit.patience().unwrap_or(Duration::MAX)) {
                Err(RecvTimeoutError::Timeout) => jit.poll(),
                Ok(Message::Batch(mut batch)) => {
                    programs.catch_up(&batch.jit);
                    name(&mut batch, &mut jit);
                    name_programs(&mut batch.samples, &mut programs);
                    if let Some(due) = holder.add(*batch) {
                        queue.send(Message::Batch(due.into())).ok()?;
                    }
                }
                cut => {
                    // The first cut comes just before sampling starts.
                    programs.catch_up(&News::default());
                    let mut rest = holder.take();
                    rest.notes.extend(jit.cut());
                    queue.send(Message::Batch(rest.into())).ok()?;
                    queue.send(cut.ok()?).ok()?;
                }
            }
        }
    };
    std::thread::Builder::new()
        .name("jit".into())
        .spawn::<_, Option<()>>(run)?;
    Ok(relayed)
}

fn name(batch: &mut Batch, jit: &mut Jit) {
    let (sampled, samples): (Vec<_>, Vec<_>) = (batch.samples.iter_mut())
        .filter_map(|raw| Some((JitSample::of(&raw.sample, &raw.user.as_ref()?.words)?, raw)))
        .unzip();
    let news = std::mem::take(&mut batch.jit);
    let names = jit.name(news, &Vec::from_iter(&sampled));
    for (raw, generated) in samples.into_iter().zip(names) {
        raw.generated = generated;
    }
}

fn name_programs(samples: &mut [RawSample], programs: &mut Programs) {
    for raw in samples {
        let addresses = raw.kernel.iter().flat_map(|stack| kernel_addresses(stack));
        let names = programs.name(addresses, raw.sample.time);
        if !names.is_empty() {
            let generated = Generated::with_kernel(raw.generated.as_deref(), names);
            raw.generated = Some(Arc::new(generated));
        }
    }
}
