//! Who the command runs as, and in which environment.

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::{self, Gid, Uid, User};
use rustix::thread::CapabilitySet;

use super::inherited::{self, Environment, Inherited};

#[derive(clap::Args, Debug)]
pub struct UserArgs {
    /// Run the command as this user, given by name or number. It takes root or sudo
    #[arg(
        long,
        value_name = "NAME",
        requires = "command",
        conflicts_with = "target"
    )]
    user: Option<String>,
    /// The process that has run this one through sudo
    #[arg(long, value_name = "PID", hide = true)]
    caller: Option<u32>,
}

#[derive(Clone)]
pub(super) struct Ids {
    pub user: Uid,
    pub group: Gid,
    pub groups: Vec<Gid>,
}

pub struct Identity {
    /// `None` for this process's own.
    ids: Option<Ids>,
    environment: Environment,
    inherited: Option<Inherited>,
}

impl UserArgs {
    /// The account that `--user` names.
    pub fn account(&self) -> Result<Option<User>> {
        let find = |name: &String| {
            let found = match (User::from_name(name), name.parse()) {
                (Ok(None), Ok(number)) => User::from_uid(Uid::from_raw(number)),
                (found, _) => found,
            };
            let found = found.with_context(|| format!("cannot look up the user {name:?}"))?;
            found.with_context(|| {
                format!("there is no user {name:?}: give --user a name from `getent passwd`")
            })
        };
        self.user.as_ref().map(find).transpose()
    }

    /// What to tell someone whose command is about to run as root only because of sudo.
    pub fn advice(&self) -> Option<String> {
        let (user, _) = super::caller().filter(|_| self.user.is_none() && self.caller.is_none())?;
        let name = std::env::var("SUDO_USER").unwrap_or_else(|_| user.to_string());
        Some(format!(
            "the command runs as root; to run it as yourself, leave out sudo or add --user {name}"
        ))
    }

    pub fn identity(&self) -> Result<Identity> {
        let mut identity = Identity {
            ids: None,
            environment: std::env::vars_os().collect(),
            inherited: None,
        };
        let caller = super::caller().map(|(user, _)| user);
        if let Some(pid) = self.caller {
            let unreadable = || format!("cannot read process {pid}, which called sudo");
            let (ids, inherited) = Inherited::read(pid).with_context(unreadable)?;
            ensure!(Some(ids.user) == caller, "process {pid} did not call sudo");
            identity = Identity {
                ids: Some(ids),
                environment: inherited::environment(pid).with_context(unreadable)?,
                inherited: Some(inherited),
            };
        }
        let present = identity
            .ids
            .as_ref()
            .map_or(Uid::effective(), |ids| ids.user);
        if let Some(account) = self.account()?.filter(|account| account.uid != present) {
            identity.switch_to(&account)?;
            if Some(account.uid) == caller {
                identity.undo_sudo();
            }
        }
        Ok(identity)
    }
}

impl Identity {
    fn switch_to(&mut self, account: &User) -> Result<()> {
        let held = rustix::thread::capabilities(None)?.effective;
        ensure!(
            held.contains(CapabilitySet::SETUID | CapabilitySet::SETGID),
            "missing privileges: --user takes CAP_SETUID and CAP_SETGID. Run as root, for example with sudo"
        );
        self.ids = Some(Ids {
            user: account.uid,
            group: account.gid,
            groups: unistd::getgrouplist(&CString::new(&*account.name)?, account.gid)?,
        });
        self.environment.extend([
            ("HOME".into(), account.dir.clone().into()),
            ("USER".into(), account.name.clone().into()),
            ("LOGNAME".into(), account.name.clone().into()),
        ]);
        Ok(())
    }

    /// Sudo replaces `PATH` and drops most other variables, but its own process still has them.
    fn undo_sudo(&mut self) {
        let is_sudos = |name: &OsString| name.as_encoded_bytes().starts_with(b"SUDO_");
        self.environment.retain(|name, _| !is_sudos(name));
        let parent = parent_id();
        if std::fs::read(format!("/proc/{parent}/comm")).is_ok_and(|name| name == b"sudo\n") {
            self.environment
                .extend(inherited::environment(parent).unwrap_or_default());
        }
    }

    /// A variable as the command will see it.
    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.environment.get(std::ffi::OsStr::new(name))
    }

    /// Call this last: whatever else is to be done before `exec` may need the privileges.
    pub fn apply(self, command: &mut Command) {
        let Self {
            ids: Some(ids),
            environment,
            inherited,
        } = self
        else {
            return;
        };
        command.env_clear().envs(environment);
        let in_child = move || -> io::Result<()> {
            inherited.as_ref().map_or(Ok(()), Inherited::restore)?;
            unistd::setgroups(&ids.groups)?;
            unistd::setgid(ids.group)?;
            unistd::setuid(ids.user)?;
            // Only a change from root clears them by itself.
            Ok(rustix::thread::clear_ambient_capability_set()?)
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(in_child) };
    }
}
