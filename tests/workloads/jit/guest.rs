// A WebAssembly guest: `run` calls `outer`, which calls `inner` and a function with a long name.
// Flags: --target=wasm32-unknown-unknown --crate-type=cdylib --crate-name=demo -Cpanic=abort
#![no_std]

use core::hint::black_box;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}

#[inline(always)]
fn spin(seed: u32) -> u32 {
    (0..black_box(1_000_000)).fold(seed, |x, n: u32| x.rotate_left(5).wrapping_mul(seed) ^ n)
}

#[inline(never)]
fn inner() -> u32 {
    spin(3)
}

#[inline(never)]
fn a_name_so_long_that_it_does_not_fit_in_the_ninety_six_bytes_that_a_symbol_of_wasmtime_can_hold() -> u32 {
    spin(5)
}

#[inline(never)]
fn outer() -> u32 {
    inner() ^ a_name_so_long_that_it_does_not_fit_in_the_ninety_six_bytes_that_a_symbol_of_wasmtime_can_hold()
}

#[unsafe(no_mangle)]
pub extern "C" fn run() {
    black_box(outer());
}
