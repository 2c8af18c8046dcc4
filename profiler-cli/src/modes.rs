//! What `--mode` can ask the profiler to measure.

use profiler_model::Mode;
use profiler_user::Options;

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measured {
    /// The time that threads run
    Cpu,
    /// All of each thread's time
    Wall,
    /// All of each goroutine's and asyncio task's time
    Tasks,
    /// The bytes that are still held
    Memory,
}

pub fn apply(chosen: &[Measured], options: &mut Options) {
    let of_threads = [(Measured::Cpu, Mode::Cpu), (Measured::Wall, Mode::Wall)].into_iter();
    options.modes =
        (of_threads.filter_map(|(it, mode)| chosen.contains(&it).then_some(mode))).collect();
    options.tasks = chosen.contains(&Measured::Tasks);
    options.memory = chosen.contains(&Measured::Memory);
}
