//! The order in which places are tried for a binary. Only one with the right build id is used.

use std::io::Cursor;

use super::Sources;
use super::code::{self, Costs};
use super::debuginfod::is_build_id;
use super::folder::Opened;
use super::miss::{Lookup, Misses};
use super::name::Name;
use crate::api;
use crate::store::{Query, StoreError};

impl Sources {
    /// The instructions around `costs` in the binary that has this build id, or why there are none.
    pub(crate) fn instructions(
        &self,
        (path, build_id): (&str, &str),
        costs: &Costs,
        query: &Query,
    ) -> Result<Result<Vec<api::Instruction>, String>, StoreError> {
        if !is_build_id(build_id) {
            return Ok(Err("it has no build id to tell the right file by".into()));
        }
        let mut misses = Misses::default();
        let list = |opened: Lookup<Opened>| {
            let list = |it: Opened| code::list(it.file, build_id, costs, query);
            opened?.map(list).transpose()
        };
        let name = Name::new(path).filter(|name| !name.is_hidden());
        if let Some((recorded, name)) = self.recorded.as_ref().zip(name.as_ref()) {
            let opened = recorded.open(path, name).map(|it| it.map(|it| it.opened));
            if let Some(found) = misses.note("this host", list(opened))? {
                return Ok(Ok(found));
            }
        }
        let by_id = format!(".build-id/{}/{}", &build_id[..2], &build_id[2..]);
        let by_id = self.folders.iter().map(|it| (it, by_id.clone(), false));
        let by_name = name.iter().flat_map(|name| self.paths(name, false));
        for (folder, path, _) in by_id.chain(by_name) {
            let place = folder.path.join(&path).display().to_string();
            if let Some(found) = misses.note(&place, list(folder.open(&path)))? {
                return Ok(Ok(found));
            }
        }
        for server in &self.servers {
            let list = |bytes: Vec<u8>| {
                let query = query.less(bytes.capacity())?;
                code::list(Cursor::new(bytes), build_id, costs, &query)
            };
            let lookup = server
                .binary(build_id, query)
                .and_then(|it| it.map(list).transpose());
            if let Some(found) = misses.note(&server.name, lookup)? {
                return Ok(Ok(found));
            }
        }
        Ok(Err(misses.or(self.absent())))
    }
}
