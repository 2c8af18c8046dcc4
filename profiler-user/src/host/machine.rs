//! Whether this is a virtual machine, and how much time it loses to others.

use std::fs;

/// The hypervisor's name for itself, if there is one.
#[cfg(target_arch = "x86_64")]
pub(crate) fn hypervisor() -> Option<String> {
    use std::arch::x86_64::__cpuid;
    const PRESENT: u32 = 1 << 31;
    const SIGNATURE_LEAF: u32 = 0x4000_0000;
    (__cpuid(1).ecx & PRESENT != 0).then(|| {
        let leaf = __cpuid(SIGNATURE_LEAF);
        let signature = [leaf.ebx, leaf.ecx, leaf.edx];
        let signature = String::from_utf8_lossy(bytemuck::bytes_of(&signature));
        match signature.trim_matches(['\0', ' ']) {
            "KVMKVMKVM" => "KVM",
            "TCGTCGTCGTCG" => "QEMU, emulated",
            "Microsoft Hv" => "Hyper-V",
            "VMwareVMware" => "VMware",
            "XenVMMXenVMM" => "Xen",
            other => other,
        }
        .to_owned()
    })
}

/// The firmware's name for the machine, if that is a hypervisor's. The processor does not say.
#[cfg(target_arch = "aarch64")]
pub(crate) fn hypervisor() -> Option<String> {
    const KNOWN: [(&str, &str); 6] = [
        ("QEMU", "QEMU"),
        ("dummy-virt", "QEMU"),
        ("KVM", "KVM"),
        ("Google Compute Engine", "KVM"),
        ("Virtual Machine", "Hyper-V"),
        ("VMware", "VMware"),
    ];
    let files = [
        "/sys/class/dmi/id/product_name",
        "/proc/device-tree/compatible",
    ];
    let names = files
        .map(|path| fs::read_to_string(path).unwrap_or_default())
        .concat();
    let found = KNOWN.iter().find(|(part, _)| names.contains(part));
    found.map(|(_, name)| (*name).to_owned())
}

/// The share of the time that the CPUs wanted to run, since boot, that the hypervisor withheld.
pub(crate) fn steal_share() -> Option<f64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let ticks: Vec<f64> = stat
        .lines()
        .next()?
        .split_whitespace()
        .filter_map(|n| n.parse().ok())
        .collect();
    let &[user, nice, system, _idle, _iowait, irq, softirq, steal, ..] = &ticks[..] else {
        return None;
    };
    Some(steal / (user + nice + system + irq + softirq + steal).max(1.0))
}
