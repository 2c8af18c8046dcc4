//! Finds the text of a source file, and the binary of a build id, in the places that the operator
//! has named. File names, revisions and build ids come from profiles, and are not trusted.

mod binaries;
pub(crate) mod code;
mod debuginfod;
mod folder;
mod git;
mod miss;
mod name;
mod names;
mod page;
mod recorded;
mod search;
mod text;

use std::path::Path;
use std::sync::Arc;

use profiler_model::{LocationId, Profile, Tables};

use self::debuginfod::Server;
use self::folder::Folder;
use self::git::Mirror;
pub(crate) use self::git::Revision;
pub use self::names::{NamedFrame, Namer};
use self::recorded::Recorded;
pub(crate) use self::search::Wanted;
pub(crate) use self::text::shorten;

/// Where source text and binaries may be read. The default is nowhere.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    folders: Vec<Folder>,
    mirrors: Vec<Mirror>,
    servers: Vec<Server>,
    recorded: Option<Recorded>,
    namer: Option<Arc<dyn Namer>>,
    /// In Unix nanoseconds, where the profiles' own times have been moved.
    sampled_at: Option<u64>,
}

/// The path and the build id of a location's binary. Both are empty for a script.
pub(crate) fn module_of(tables: &Tables, id: LocationId) -> (&str, &str) {
    let module = tables[id]
        .module
        .filter(|_| !tables[id].language.is_script());
    module.map_or(("", ""), |it| {
        (&tables[tables[it].path], &tables[tables[it].build_id])
    })
}

impl Sources {
    /// Files under `folder`. With a `prefix`, it stands for that folder of the profiled host.
    pub fn add_folder(&mut self, prefix: Option<&str>, folder: &Path) -> Result<(), String> {
        self.folders.push(Folder::new(prefix, folder)?);
        Ok(())
    }

    /// A git repository. With a `name`, it serves only that `service_repository` or `service_name`.
    pub fn add_mirror(&mut self, name: Option<&str>, folder: &Path) -> Result<(), String> {
        self.mirrors.push(Mirror::new(name, folder)?);
        Ok(())
    }

    /// A debuginfod server. `ca` holds the authorities to trust in place of the system's.
    pub fn add_debuginfod(&mut self, url: &str, ca: Option<&Path>) -> Result<(), String> {
        self.servers.push(Server::new(url, ca)?);
        Ok(())
    }

    /// The files of `profile`, as its processes see them. Only for a profile that was just
    /// recorded on this host: it may name any file.
    pub fn add_recorded(&mut self, profile: &Profile) {
        self.recorded = Some(Recorded::new(profile));
    }

    /// What names the native frames that were sent as addresses.
    pub fn set_namer(&mut self, namer: Arc<dyn Namer>) {
        self.namer = Some(namer);
    }

    /// When sampling began, in Unix nanoseconds, for profiles whose times are to be moved.
    pub fn set_sampled_at(&mut self, time: u64) {
        self.sampled_at = Some(time);
    }
}
