//! The names of the labels that Pilotlight sets, as selectors spell them.

use std::borrow::Cow;

/// Of a process: the service that it belongs to.
pub const SERVICE_NAME: &str = "service_name";
/// Of a process: the version of its service.
pub const SERVICE_VERSION: &str = "service_version";
/// Of a process: its service's stage, such as `production`.
pub const STAGE: &str = "deployment_environment_name";
/// Of a process: the host that it runs on.
pub const HOST: &str = "host";
/// Of a process: its id.
pub const PROCESS_PID: &str = "process_pid";
/// Of a process: the file name of its executable.
pub const PROCESS_EXECUTABLE_NAME: &str = "process_executable_name";
/// Of a process: the kernel's name for it (`comm`). It is the first frame of folded stacks.
pub const PROCESS_NAME: &str = "process_name";
/// Of a process: the container that it runs in.
pub const CONTAINER_ID: &str = "container_id";
/// Of a process: the script, module or pool that it runs, where its service has another name.
pub const PROCESS_SCRIPT: &str = "process_script";
/// Of a process: the innermost systemd unit that it runs in.
pub const SYSTEMD_UNIT: &str = "systemd_unit";
/// Of a process in Kubernetes: its pod.
pub const K8S_POD: &str = "k8s_pod_name";
/// Of a process in Kubernetes: its pod's namespace.
pub const K8S_NAMESPACE: &str = "k8s_namespace_name";
/// Of a process in Kubernetes: its container's name in the pod.
pub const K8S_CONTAINER: &str = "k8s_container_name";
/// Of a process in Kubernetes: the Deployment, Job or the like that owns its pod, or else the pod.
pub const K8S_WORKLOAD: &str = "k8s_workload_name";
/// Of a process in Kubernetes: what the workload is, such as `Deployment`.
pub const K8S_WORKLOAD_KIND: &str = "k8s_workload_kind";
/// Of a sample: the thread's name.
pub const THREAD_NAME: &str = "thread_name";
/// Of a sample: the thread's id.
pub const THREAD_ID: &str = "thread_id";
/// Of a sample: the CPU that it was taken on.
pub const CPU: &str = "cpu_logical_number";
/// Of a wall-clock sample: what the thread was doing.
pub const STATE: &str = "state";
/// Of a waiting thread or task: what kind of thing it waits for, such as `lock` or `socket`.
pub const WAIT_KIND: &str = "wait_kind";
/// Of a waiting thread: the file or the peer's address.
pub const WAIT_TARGET: &str = "wait_target";
/// Of a thread that waits for a lock: the stack of its holder, as an [outline](crate::analysis::outline).
pub const WAIT_HOLDER: &str = "wait_holder";
/// Of a thread that waits for a lock: the id of the thread that holds it.
pub const WAIT_HOLDER_ID: &str = "wait_holder_id";
/// Of a parked task: why it waits, in its runtime's words.
pub const WAIT_REASON: &str = "wait_reason";
/// Of a sample: the route that the request was for.
pub const ENDPOINT: &str = "endpoint";
/// Of a sample: the trace of its [link](crate::Link).
pub const TRACE_ID: &str = "trace_id";
/// Of a sample: the span of its link.
pub const SPAN_ID: &str = "span_id";
/// Of a process that has no pid to tell its snapshots from another's: the id of its SDK's session.
pub const SESSION_ID: &str = "session_id";

/// What a label tells apart. A store that has to drop labels goes in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Class {
    /// One request.
    Request,
    /// The very thread or CPU.
    Placement,
    /// A thread's name, and any other label of a sample.
    Thread,
    /// One run of a program.
    Instance,
    /// The name of a program.
    Program,
    /// What a thread was doing, out of few values.
    Activity,
    /// A container, a pod, and any other label of a process.
    Workload,
    /// Never dropped.
    Identity,
}

impl Class {
    /// The class of a label that is known by its name.
    pub fn known(name: &str) -> Option<Self> {
        Some(match name {
            TRACE_ID | SPAN_ID | "profile_id" | "request_id" => Self::Request,
            THREAD_ID | CPU | WAIT_HOLDER_ID => Self::Placement,
            THREAD_NAME => Self::Thread,
            PROCESS_PID | SESSION_ID => Self::Instance,
            PROCESS_NAME | PROCESS_EXECUTABLE_NAME => Self::Program,
            STATE | WAIT_KIND | WAIT_REASON | ENDPOINT | "http_route" | "span_name" => {
                Self::Activity
            }
            CONTAINER_ID | PROCESS_SCRIPT | SYSTEMD_UNIT | K8S_POD | K8S_NAMESPACE
            | K8S_CONTAINER | K8S_WORKLOAD | K8S_WORKLOAD_KIND => Self::Workload,
            SERVICE_NAME | SERVICE_VERSION | STAGE | HOST => Self::Identity,
            _ => return None,
        })
    }

    /// The class of any label, of a process or of a sample.
    pub fn of(name: &str, of_process: bool) -> Self {
        Self::known(name).unwrap_or(match of_process {
            true => Self::Workload,
            false => Self::Thread,
        })
    }

    /// Whether such labels describe a process, where a format does not say.
    pub fn is_of_process(self) -> bool {
        self >= Self::Instance && self != Self::Activity
    }

    pub fn survives_roll_up(self) -> bool {
        self >= Self::Thread
    }
}

/// Spells `name` as selectors do: letters, digits and underscores, with `host.name` as `host`.
pub fn normalize(name: &str) -> Cow<'_, str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let name: Cow<'_, str> = if name.chars().all(allowed) {
        name.into()
    } else {
        name.replace(|c| !allowed(c), "_").into()
    };
    if name == "host_name" {
        HOST.into()
    } else {
        name
    }
}
