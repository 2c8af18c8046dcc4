//! A continuous profiler for Linux.

fn main() {}
