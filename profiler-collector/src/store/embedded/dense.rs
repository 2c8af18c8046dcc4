//! Sums by stack in plain arrays, one for each key. A map would take most of a scan's time.

use super::part::Row;

/// A value and a count.
type Amounts = [u64; 2];

/// A shorter run of rows gets no array of its own.
const LEAST_ROWS: usize = 32;

pub(super) fn absorb(sum: &mut Amounts, amounts: Amounts) {
    *sum = [0, 1].map(|it| sum[it].saturating_add(amounts[it]));
}

pub(super) struct Dense {
    /// By the position of a key, and then of a stack.
    sums: Vec<Vec<Amounts>>,
    bytes: usize,
    max_bytes: usize,
}

impl Dense {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            sums: Vec::new(),
            bytes: 0,
            max_bytes,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns whether it has taken them. It does not if they are few, or would take too much memory.
    pub fn add(&mut self, key: u32, rows: &[Row]) -> bool {
        let key = key as usize;
        let has = self.sums.get(key).map_or(0, Vec::len);
        let needs = rows
            .iter()
            .map(|it| it.stack as usize + 1)
            .max()
            .unwrap_or(0);
        if needs > has {
            let keys = (key + 1).saturating_sub(self.sums.len());
            let more =
                2 * ((needs - has) * size_of::<Amounts>() + keys * size_of::<Vec<Amounts>>());
            if rows.len() < LEAST_ROWS || self.bytes + more > self.max_bytes {
                return false;
            }
            self.bytes += more;
            self.sums.resize_with(self.sums.len() + keys, Vec::new);
            self.sums[key].resize(needs, [0; 2]);
        }
        let sums = &mut self.sums[key];
        for row in rows {
            absorb(&mut sums[row.stack as usize], [row.value, row.count]);
        }
        true
    }

    /// Each key, stack and sum.
    pub fn cells(self) -> impl Iterator<Item = (usize, u32, Amounts)> {
        self.sums.into_iter().enumerate().flat_map(|(key, sums)| {
            let filled = (0..).zip(sums).filter(|it| it.1 != [0; 2]);
            filled.map(move |(stack, amounts)| (key, stack, amounts))
        })
    }
}
