//! Pilotlight as its users meet it: the real binary, on the real kernel, with real programs.

mod access;
mod alerts;
#[cfg(target_arch = "aarch64")]
mod arm64;
mod assistants;
mod beam;
mod budgets;
mod cluster;
mod containers;
mod deno;
mod doctor;
mod dotnet;
mod dotnet_truth;
mod dump;
mod errors;
mod events;
mod failover;
mod features;
mod fibers;
mod files;
mod frameworks;
mod gaps;
mod go;
mod go_heap;
mod go_internals;
mod grafana;
mod guest;
mod helm;
mod hhvm;
mod huge_pages;
mod imports;
mod imports_foreign;
mod java;
mod java_truth;
mod jit;
mod jit_writers;
mod jsc;
mod kernel_names;
mod labels;
mod late_names;
mod leaks_in_servers;
mod libraries;
mod live;
mod lua;
mod luajit;
mod luajit_hosts;
mod measures;
mod memory;
mod memory_guest;
mod memory_queries;
mod names;
mod networks;
mod node;
mod node_compiler;
mod otel_profiler;
mod outages;
mod outputs;
mod overload;
mod packages;
mod peers;
mod perl;
mod perl_detection;
mod php;
mod php_faults;
mod php_jit;
mod php_servers;
mod php_threads;
mod pipeline;
mod processes;
mod published;
mod pyroscope_sdks;
mod python;
mod python_detection;
mod python_threads;
mod real_programs;
mod reclaim;
mod request_queries;
mod requests;
mod requests_web;
mod ruby;
mod ruby_truth;
mod runtimes;
mod selection;
mod self_limits;
mod source;
mod source_code;
mod source_listings;
mod source_maps;
mod source_places;
mod status;
mod store_client;
mod store_faults;
mod store_limits;
mod store_model;
mod store_queries;
mod store_readers;
mod sudo;
mod tasks;
mod tasks_go;
mod tasks_python;
mod threads;
mod timing;
mod trust;
mod truth;
mod tutorial;
mod ui;
mod unread;
mod unwinding;
mod versions;
mod viewer;
mod waits;
mod waits_holders;
mod wall;
mod wasm;

use pilotlight_tests::Stacks;

/// Asserts that the programs `basic("first")` and `basic("second")` were told apart.
#[track_caller]
fn assert_each_keeps_its_names(stacks: &Stacks) {
    for name in ["first", "second"] {
        let function = format!("{name}_inner");
        stacks
            .of(name)
            .assert_path(&format!("main;outer;{function}"));
        stacks.assert_never("a name from the other program", |stack| {
            stack.has(&function) && stack.process != name
        });
    }
}
