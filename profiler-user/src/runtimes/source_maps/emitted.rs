//! Deno takes the map off the TypeScript that it has compiled before V8 sees it, and keeps the two
//! together in its cache, under `gen`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use memchr::memmem;
use sha2::{Digest, Sha256};

use super::files::Root;
use super::on_disk::{OnDisk, compare};
use crate::binary::symbols::hex;
use crate::process::procfs;

/// The index of a database at the top of the cache, which Deno keeps mapped.
const MAPPED: &str = "/dep_analysis_cache_v2-shm";
const COMMENT: &[u8] = b"//# sourceMappingURL=";

/// The process's cache. Its environment would say too, but is not ours to read.
pub(super) fn cache_of(pid: u32) -> Option<PathBuf> {
    let maps = File::open(format!("/proc/{}/maps", procfs::living_thread(pid))).ok()?;
    let mut lines = BufReader::new(maps).split(b'\n').map_while(Result::ok);
    lines.find_map(|line| {
        let line = str::from_utf8(&line).ok()?.strip_suffix(MAPPED)?;
        Some(line[line.find('/')?..].into())
    })
}

/// Where a module, by its path or its URL, is kept once it has been compiled.
pub(super) fn path_in(cache: &Path, module: &str, port_mark: &str) -> Option<PathBuf> {
    let module = module.split('#').next()?;
    let inside = match module.split_once("://") {
        Some((scheme @ ("http" | "https"), rest)) => {
            let (host, path) = rest.split_at(rest.find('/')?);
            let host = host.rsplit('@').next()?.replace(':', port_mark);
            format!("{scheme}/{host}/{}", hex(&Sha256::digest(path)))
        }
        _ => format!("file/{}", module.split('?').next()?.strip_prefix('/')?),
    };
    Some(cache.join(format!("gen/{inside}.js")))
}

/// The URL of the map, if the file is the script whose lines start at `starts`.
pub(super) fn map_url(
    root: &Root,
    path: &Path,
    starts: &[u32],
    length: u32,
) -> Result<String, String> {
    let bytes = root.read(path)?.ok_or("it is not in Deno's cache")?;
    let (code, url) = split(&bytes).ok_or("Deno's cache has none")?;
    match compare(starts, length, code) {
        OnDisk::SameLines { .. } => Ok(String::from_utf8_lossy(url).into()),
        _ => Err("Deno's cache has another version of the script by now".into()),
    }
}

/// The code, and the URL in the comment after it.
pub(super) fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (code, comment) = bytes.split_at(memmem::rfind(bytes, COMMENT)?);
    let url = comment[COMMENT.len()..]
        .split(|&byte| byte == b'\n')
        .next()?;
    Some((code, url))
}
