//! The options that say where debug files are, for frames that were sent or saved as addresses.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use profiler_collector::{NamedFrame, Namer, Sources};
use profiler_user::symbols::{Archive, SymbolOptions};

const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args, Debug, Default, PartialEq)]
pub struct SymbolArgs {
    /// Name native frames from the binaries and debug files under DIR, by build id. May be repeated
    #[arg(long, value_name = "DIR", help_heading = "Source")]
    symbols_dir: Vec<PathBuf>,

    /// Name native frames from this debuginfod server's debug files. May be repeated
    #[arg(long, value_name = "URL", help_heading = "Source")]
    symbols_debuginfod: Vec<String>,

    /// Where those are kept [default: pilotlight in the user's cache folder]
    #[arg(
        long,
        value_name = "DIR",
        requires = "symbols_debuginfod",
        help_heading = "Source"
    )]
    symbols_cache: Option<PathBuf>,
}

impl SymbolArgs {
    /// `ca` holds the authorities to trust for the servers.
    pub fn apply(&self, sources: &mut Sources, ca: Option<&Path>) -> anyhow::Result<()> {
        for folder in &self.symbols_dir {
            let listed = folder.read_dir();
            listed.with_context(|| format!("bad --symbols-dir {}", folder.display()))?;
        }
        for url in &self.symbols_debuginfod {
            let checked = Sources::default().add_debuginfod(url, ca);
            checked.map_err(|error| anyhow!("bad --symbols-debuginfod: {error}"))?;
        }
        if *self != Self::default() {
            let options = SymbolOptions {
                debuginfod_urls: self.symbols_debuginfod.clone(),
                cache_dir: self.symbols_cache.clone(),
                ..SymbolOptions::default()
            };
            let archive = Archive::new(self.symbols_dir.clone(), options, ca.map(Into::into));
            sources.set_namer(Arc::new(Shared(archive.into())));
        }
        Ok(())
    }
}

struct Shared(Mutex<Archive>);

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("debug files")
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Archive> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Namer for Shared {
    fn prepare(&self, build_ids: &[&str], deadline: Instant) -> bool {
        let ids = Vec::from_iter(build_ids.iter().flat_map(hex::decode));
        self.lock().request(&ids);
        while !ids.is_empty() && self.lock().is_fetching() {
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(POLL);
        }
        true
    }

    fn name(&self, build_id: &str, offsets: &[u64]) -> Vec<Vec<NamedFrame>> {
        let found = hex::decode(build_id).map(|id| self.lock().name(&id, offsets));
        let places = found.unwrap_or_default().into_iter().map(|symbols| {
            let frames = symbols.into_iter().map(|symbol| NamedFrame {
                function: symbol.name,
                file: symbol.file.unwrap_or_default(),
                start_line: symbol.start_line.unwrap_or(0),
                line: symbol.line.unwrap_or(0),
                is_go: symbol.is_go,
            });
            frames.collect()
        });
        places.collect()
    }
}
