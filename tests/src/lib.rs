//! End-to-end tests and their workloads.
