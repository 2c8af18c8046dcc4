//! Burns under a module, a method and a trait method.

use std::hint::black_box;

mod book {
    pub struct Book;

    pub trait Settle {
        fn settle(&self) -> u64;
    }

    impl Book {
        #[inline(never)]
        pub fn close(&self) -> u64 {
            std::hint::black_box(self.settle()) + 1
        }
    }

    impl Settle for Book {
        #[inline(never)]
        fn settle(&self) -> u64 {
            std::hint::black_box(crate::count()) + 1
        }
    }
}

unsafe extern "C" {
    /// The CPU time of this process, in microseconds.
    safe fn clock() -> i64;
}

#[inline(never)]
fn count() -> u64 {
    let mut total = 0;
    while clock() < 700_000 {
        for step in 0..100_000 {
            total += black_box(step);
        }
    }
    total
}

fn main() {
    black_box(book::Book.close());
}
