//! Prints the size, coverage and cost of a binary's unwind table, then the rule at each file offset.
//!
//!     cargo run --release -p profiler-user --example unwind_table -- FILE [HEX_OFFSET]...

use std::fs::{self, File};
use std::time::Instant;

use anyhow::Context;

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments
        .next()
        .context("usage: unwind_table FILE [HEX_OFFSET]...")?;
    let file = File::open(&path).with_context(|| format!("cannot open {path}"))?;
    let started = Instant::now();
    let compiled = profiler_user::tables::compile(&file, &[])?;
    let elapsed = started.elapsed();

    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    println!(
        "{} rows, {:.2} bytes a row, {:.1}% of the code, {elapsed:.1?}, peak memory {}",
        compiled.rows,
        size_of_val(&compiled.blocks[..]) as f64 / compiled.rows.max(1) as f64,
        compiled.coverage() * 100.0,
        peak.unwrap_or("unknown").trim(),
    );
    for source in &compiled.sources {
        match &source.error {
            Some(error) => println!("  {}: {error}", source.name),
            None => println!("  {}: {} bytes", source.name, source.bytes),
        }
    }
    for offset in arguments {
        let offset = u64::from_str_radix(offset.trim_start_matches("0x"), 16)?;
        println!("{offset:#x}: {:?}", compiled.find(offset));
    }
    Ok(())
}
