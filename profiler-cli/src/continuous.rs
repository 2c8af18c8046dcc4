//! The options of an agent that runs without end: its own limits, and how it labels processes.

use profiler_user::Options;

#[derive(clap::Args, Debug)]
pub struct ContinuousArgs {}

impl ContinuousArgs {
    pub fn apply(self, _options: &mut Options) -> anyhow::Result<()> {
        Ok(())
    }
}
