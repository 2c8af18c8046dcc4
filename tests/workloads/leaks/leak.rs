//! The same as `leak.c`.

use std::hint::black_box;

const LEAK: usize = 4 << 20;

#[inline(never)]
fn leak(kept: &mut Vec<Vec<u8>>) {
    kept.extend((0..LEAK / 4096).map(|_| vec![1; 4096]));
}

#[inline(never)]
fn scratch() {
    black_box(vec![1_u8; 10 * LEAK]);
}

fn gate(number: u32) {
    println!("gate {number}");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

fn main() {
    let mut kept = Vec::new();
    gate(1);
    for _ in 0..8 {
        scratch();
        leak(&mut kept);
    }
    gate(2);
    black_box(kept);
}
