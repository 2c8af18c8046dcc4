//! What the names of a process's cgroups say about it.

/// Empty where a path does not tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Cgroup {
    pub unit: String,
    /// Whether the unit is a service that stands for the process, and not for a container's runtime.
    is_service: bool,
    pub container_id: String,
    pub pod_uid: String,
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// From `ID`, `docker-ID.scope`, `cri-containerd-ID.scope` or `SLICE:cri-containerd:ID`.
fn container_id(name: &str) -> Option<&str> {
    let id = name
        .strip_suffix(".scope")
        .unwrap_or(name)
        .rsplit(['-', ':'])
        .next()?;
    // CRI-O and Podman name a container's monitor after it.
    (is_hex(id, 64) && !name.contains("conmon-")).then_some(id)
}

/// From `podUID`, or `kubepods-burstable-podUID.slice`, where underscores stand for dashes.
fn pod_uid(name: &str) -> Option<String> {
    let (_, uid) = name.split(['.', ':']).next()?.rsplit_once("pod")?;
    is_hex(&uid.replace(['-', '_'], ""), 32).then(|| uid.replace('_', "-"))
}

impl Cgroup {
    /// `names` run from the root down. The innermost of each kind counts.
    pub fn parse<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut found = Self::default();
        for name in names {
            let kind = name.rsplit_once('.').map_or("", |(_, kind)| kind);
            if ["service", "scope", "socket", "mount", "swap"].contains(&kind) {
                // systemd puts an underscore before a name that the kernel might take for its own.
                found.unit = name.strip_prefix('_').unwrap_or(name).into();
                found.is_service = kind == "service" && !name.starts_with("user@");
            }
            if let Some(id) = container_id(name) {
                (found.container_id, found.is_service) = (id.into(), false);
            }
            found.pod_uid = pod_uid(name).unwrap_or(found.pod_uid);
        }
        found
    }

    /// The cgroup v1 lines of `/proc/PID/cgroup`.
    pub fn parse_v1(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.starts_with("0:"));
        let mut lines =
            Vec::from_iter(lines.filter_map(|line| line.split_once(':')?.1.split_once(':')));
        // A controller's hierarchy may stop at a slice or an outer unit.
        lines.sort_by_key(|(controllers, _)| *controllers != "name=systemd");
        let each = lines.iter().map(|(_, path)| Self::parse(path.split('/')));
        each.fold(Self::default(), Self::or)
    }

    /// Fills the gaps from another hierarchy.
    pub fn or(mut self, other: Self) -> Self {
        if self.unit.is_empty() {
            (self.unit, self.is_service) = (other.unit, other.is_service);
        }
        if self.container_id.is_empty() && !other.container_id.is_empty() {
            (self.container_id, self.is_service) =
                (other.container_id, self.is_service && other.is_service);
        }
        if self.pod_uid.is_empty() {
            self.pod_uid = other.pod_uid;
        }
        self
    }

    /// `api` for `api.service` and for `api@1.service`.
    pub fn service(&self) -> Option<&str> {
        let name = self
            .unit
            .strip_suffix(".service")
            .filter(|_| self.is_service)?;
        name.split('@').next()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UID: &str = "1f2e3d4c-0000-4000-8000-0123456789ab";

    fn of(path: &str) -> Cgroup {
        Cgroup::parse(path.split('/'))
    }

    #[test]
    fn only_services_name_a_service() {
        let id = "a".repeat(64);
        for (path, unit, service) in [
            (
                "/system.slice/api.service/payload",
                "api.service",
                Some("api"),
            ),
            (
                "/system.slice/system-web.slice/web@8.service",
                "web@8.service",
                Some("web"),
            ),
            (
                "/user.slice/user@0.service/app.slice/sync.service",
                "sync.service",
                Some("sync"),
            ),
            ("/user.slice/user@0.service", "user@0.service", None),
            (
                "/user.slice/user-0.slice/session-3.scope",
                "session-3.scope",
                None,
            ),
            (
                &format!("/containerd.service/x.slice:cri-containerd:{id}"),
                "containerd.service",
                None,
            ),
            (
                &format!("/docker/{id}/system.slice/db.service"),
                "db.service",
                Some("db"),
            ),
            ("/", "", None),
        ] {
            assert_eq!(
                (&*of(path).unit, of(path).service()),
                (unit, service),
                "{path}"
            );
        }
    }

    #[test]
    fn a_monitor_is_not_its_container() {
        assert_eq!(
            of(&format!("/crio-conmon-{}.scope", "a".repeat(64))).container_id,
            ""
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_runtime_gives_the_bare_id(id in "[0-9a-f]{64}", below in "(/[a-z.:\u{e9}-]{0,9}){0,2}") {
            let slice = format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
            for (path, uid) in [
                (format!("/docker/{id}"), ""),
                (format!("/system.slice/docker-{id}.scope"), ""),
                (format!("/machine.slice/libpod-{id}.scope"), ""),
                (format!("/kubepods/besteffort/pod{UID}/{id}"), UID),
                (format!("/kubepods/pod{UID}/crio-{id}"), UID),
                (format!("/kubepods.slice/{slice}/cri-containerd-{id}.scope"), UID),
                (format!("/kubepods.slice/{slice}/crio-{id}.scope"), UID),
                (format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"), UID),
            ] {
                let path = path + &below;
                let v1 = format!("3:cpu,cpuacct:/\n2:memory:{path}\n1:name=systemd:/init.scope\n0::/\n");
                for found in [of(&path), Cgroup::parse_v1(&v1)] {
                    prop_assert_eq!((&found.container_id, &*found.pod_uid), (&id, uid));
                }
            }
        }
    }
}
