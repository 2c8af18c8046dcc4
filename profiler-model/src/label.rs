//! The names of the labels that Pilotlight sets, as selectors spell them.

use std::borrow::Cow;

/// Of a process: the service that it belongs to.
pub const SERVICE_NAME: &str = "service_name";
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
