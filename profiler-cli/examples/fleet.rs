//! A simulated fleet for `cargo xtask bench fleet`: sends what the agents of 10,048 busy cores would,
//! as fast as the collector takes it, and prints the number of samples.
//!
//! Each recording stands for a service. Its stacks are drawn at random, as often as they were seen.

use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use fastrand::Rng;
use profiler_model::{Measure, Profile, StackId, Window, format, label};
use profiler_proto::ProfilesServiceClient;

const HOSTS: u64 = 157;
const PROCESSES: u64 = 4;
/// Of each process. Each keeps a core busy.
const THREADS: u64 = 16;
const PERIOD: u64 = 1_000_000_000 / 19;
const SECOND: u64 = 1_000_000_000;
const INTERVAL: u64 = 10 * SECOND;
/// 2026-01-01T00:00:00Z.
const START: u64 = 1_767_225_600_000_000_000;
/// A thread is on a new CPU in one of this many samples.
const MIGRATION: u8 = 10;

#[derive(Parser)]
struct Args {
    /// The collector's gRPC address
    collector: String,
    /// Stop after this many samples
    samples: u64,
    /// The requests that may be under way
    #[arg(long, default_value_t = 1)]
    at_once: usize,
    /// Begin this many hours after the usual start
    #[arg(long, default_value_t = 0)]
    hour: u64,
    /// Seconds from one profile of a host to its next
    #[arg(long, default_value_t = 10)]
    every: u64,
    #[arg(required = true)]
    recordings: Vec<PathBuf>,
}

struct Service {
    name: String,
    /// One for each recorded sample.
    stacks: Vec<StackId>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut profile = Profile::new(Measure::cpu_clock(PERIOD));
    let mut services = Vec::new();
    for path in &args.recordings {
        let name = path
            .file_prefix()
            .context("a recording has no name")?
            .display()
            .to_string();
        let recording = format::read(&std::fs::read(path)?, &name)?.swap_remove(0);
        profile.merge(&recording)?;
        let samples = profile.samples.drain(..);
        let stacks =
            samples.flat_map(|sample| std::iter::repeat_n(sample.stack, sample.count as usize));
        services.push(Service {
            name,
            stacks: stacks.collect(),
        });
    }
    let mut profile = Profile {
        tables: profile.tables,
        ..Profile::new(Measure::cpu_clock(PERIOD))
    };

    let mut under_way = tokio::task::JoinSet::new();
    let client = ProfilesServiceClient::connect(args.collector).await?;
    let mut rng = Rng::with_seed(1);
    let (mut sent, mut number) = (0, 0);
    while sent < args.samples {
        let start = START + args.hour * 3600 * SECOND + number * args.every * (SECOND / HOSTS);
        profile.window = Window {
            start,
            end: start + INTERVAL,
        };
        profile.samples.clear();
        sample_host(&mut profile, number % HOSTS, &services, &mut rng);
        let (mut client, request) = (
            client.clone(),
            profiler_proto::encode(&profile, rng.u128(..)),
        );
        under_way.spawn(async move { client.export(request).await });
        if under_way.len() >= args.at_once
            && let Some(answer) = under_way.join_next().await
        {
            answer??;
        }
        sent += profile.total();
        number += 1;
    }
    while let Some(answer) = under_way.join_next().await {
        answer??;
    }
    println!("{sent}");
    Ok(())
}

/// Fills the profile's window with the samples of one host, labelled as the agent labels them.
fn sample_host(profile: &mut Profile, host: u64, services: &[Service], rng: &mut Rng) {
    for slot in 0..PROCESSES {
        let Service { name, stacks } = &services[(host + slot) as usize % services.len()];
        let pid = 1000 + 997 * host + 100 * slot;
        let process = profile.tables.add_labels([
            (label::HOST, &format!("host-{host}")),
            (label::PROCESS_PID, &pid.to_string()),
            (label::SERVICE_NAME, name),
            (label::PROCESS_NAME, name),
            (label::PROCESS_EXECUTABLE_NAME, name),
        ]);
        for thread in 0..THREADS {
            let mut time = profile.window.start + rng.u64(..PERIOD);
            let mut current = None;
            while time < profile.window.end {
                current.take_if(|_| rng.u8(..MIGRATION) == 0);
                let labels = *current.get_or_insert_with(|| {
                    profile.tables.add_labels([
                        (label::THREAD_NAME, format!("worker-{thread}")),
                        (label::THREAD_ID, (pid + thread).to_string()),
                        (label::CPU, rng.u64(..PROCESSES * THREADS).to_string()),
                    ])
                });
                profile.add_sample(
                    stacks[rng.usize(..stacks.len())],
                    process,
                    labels,
                    Some(time),
                    1,
                );
                time += PERIOD / 2 + rng.u64(..PERIOD);
            }
        }
    }
}
