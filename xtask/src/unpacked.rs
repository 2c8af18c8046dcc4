//! Debian packages that are unpacked into the cache, since installing them would remove others.
//!
//! Tests find their files with `machine::unpacked(PATH)`.

use std::fs;

use anyhow::Result;

use crate::progress::watch;
use crate::shell::{self, command};

/// nginx's Lua module needs OpenResty's LuaJIT, which conflicts with the package `luajit`.
const PACKAGES: &str = "libluajit2-5.1-2 libluajit2-5.1-common libnginx-mod-http-lua \
    libnginx-mod-http-ndk lua-resty-core lua-resty-lrucache luajit2";

const UNPACK: &str = r#"apt-get download -q $PACKAGES &&
    for package in *.deb; do dpkg -x "$package" "$FOLDER" || exit; done"#;

pub fn install() -> Result<()> {
    let folder = shell::cache()?.join("unpacked");
    let record = folder.join("installed.txt");
    if fs::read_to_string(&record).is_ok_and(|has| has == PACKAGES) {
        return Ok(());
    }
    let work = tempfile::tempdir_in(shell::cache()?)?;
    let mut unpack = command("sh");
    unpack.args(["-c", UNPACK]).current_dir(work.path());
    unpack.env("PACKAGES", PACKAGES).env("FOLDER", &folder);
    watch("nginx's Lua module", &mut unpack)?;
    Ok(fs::write(record, PACKAGES)?)
}
