//! Boots a guest.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use pilotlight_tests::machine::GUEST_MARK;

use super::image::Image;
use crate::arch::Arch;
use crate::shell::command;

/// The line with which `init.sh` reports that its script succeeded.
const SUCCESS: &str = "guest status: 0";

/// KVM if a guest boots with it. Inside another virtual machine, `/dev/kvm` may open and not work.
pub fn best_accelerator(arch: Arch, kernel: &Path) -> &'static str {
    if arch == Arch::Arm64 {
        return "tcg,thread=multi";
    }
    let trial = || -> Result<bool> {
        std::fs::File::options().write(true).open("/dev/kvm")?;
        let image = Image::new("true", Path::new("/bin/busybox"))?;
        let mut qemu = qemu(arch, kernel, &image.pack()?, "kvm", 6);
        qemu.stderr(Stdio::null());
        succeeds(qemu, |_| {})
    };
    if trial().unwrap_or(false) {
        "kvm"
    } else {
        // With a thread for each CPU, one can go on running the `int3` that the kernel puts at a
        // tracepoint while it patches it. The guest then ends with "Oops: int3".
        "tcg,thread=single"
    }
}

pub fn qemu(
    arch: Arch,
    kernel: &Path,
    initramfs: &Path,
    accelerator: &str,
    seconds: u32,
) -> Command {
    let (machine, console) = match arch {
        Arch::X86_64 => ("-smp 4 -m 2G", "ttyS0"),
        // It signs return addresses, by a cipher that is quick to emulate.
        Arch::Arm64 => (
            "-smp 2 -m 4G -M virt -cpu max,pauth-impdef=on,sve=off,sme=off",
            "ttyAMA0",
        ),
    };
    let mut qemu = command("timeout");
    qemu.args(["--foreground", "--signal=KILL", &seconds.to_string()])
        .arg(format!("qemu-system-{}", arch.name()))
        .args(["-accel", accelerator])
        .args(machine.split(' '))
        .args("-nic none -nodefaults -display none -serial stdio -no-reboot".split(' '))
        .arg("-kernel")
        .arg(kernel.join("vmlinuz"))
        .arg("-initrd")
        .arg(initramfs)
        .arg("-append")
        .arg(format!(
            "console={console} quiet panic=-1 oops=panic mitigations=off {GUEST_MARK}"
        ));
    qemu
}

/// Gives an arm64 guest a disk, whose serial number is its name.
pub fn add_disk(qemu: &mut Command, name: &str, file: &Path, is_read_only: bool) {
    let (file, mode) = (
        file.display().to_string().replace(',', ",,"),
        if is_read_only { "on" } else { "off" },
    );
    qemu.args([
        "-drive",
        &format!("if=none,id={name},format=raw,readonly={mode},file={file}"),
    ]);
    qemu.args([
        "-device",
        &format!("virtio-blk-device,drive={name},serial={name}"),
    ]);
}

/// Boots a guest, shows each line of its console, and tells whether its script succeeded.
pub fn succeeds(mut qemu: Command, show: impl Fn(&str)) -> Result<bool> {
    let mut child = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let console = BufReader::new(child.stdout.take().context("QEMU has no console")?);
    let mut succeeded = false;
    for line in console.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        succeeded |= line.trim_end() == SUCCESS;
        show(line.trim_end());
    }
    Ok(child.wait()?.success() && succeeded)
}
