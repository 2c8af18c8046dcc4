//! Finds the cheapest ways through a function's bytecode that explain a row of clues.
//!
//! A way pays for each move and for each clue that it leaves unexplained, since compilers hoist
//! loads and spill registers. An opline is two points on it, before and after its work, so that two
//! multiplications in the code cannot both be one `MUL`.

use super::bytecode::Bytecode;
use super::{Clue, only};

/// Costs, in moves from one point to the next.
const UNEXPLAINED: u32 = 8;
/// A small number may be a type or a size, but a large one is hardly there by chance.
const UNEXPLAINED_LARGE_LITERAL: u32 = 12;
const UNEXPLAINED_OPLINE: u32 = 24;
/// To anywhere: a case of a `switch`, or code that was moved.
const LEAP: u32 = 40;
/// A way that costs no more than this above the cheapest is as likely.
const MARGIN: u32 = 3;

/// The JIT's shared stubs have fewer clues than this.
const MIN_CLUES: usize = 2;
/// How far back a clue is sought that is not itself out of place.
const MAX_PASSED_OVER: usize = 3;

struct Evidence {
    /// By point.
    fits: Vec<bool>,
    weight: u32,
}

impl Evidence {
    /// There is none in a clue that fits no opline.
    fn of(code: &Bytecode, clue: Clue) -> Vec<Self> {
        let oplines = Vec::from_iter((0..code.count()).map(|index| code.fits(index, clue)));
        let at = |sides: [bool; 2], weight| Self {
            fits: (oplines.iter())
                .flat_map(|&fits| sides.map(|side| side && fits))
                .collect(),
            weight,
        };
        let [before, after, either] = [[true, false], [false, true], [true, true]];
        match clue {
            _ if !oplines.contains(&true) => Vec::new(),
            Clue::Computes(_) => Vec::from([before, after].map(|it| at(it, UNEXPLAINED / 2 + 1))),
            Clue::Writes(_) | Clue::ChecksOverflow => vec![at(after, UNEXPLAINED)],
            Clue::Names(value) if code.index_of(value).is_some() => {
                vec![at(either, UNEXPLAINED_OPLINE)]
            }
            Clue::Names(256..) => vec![at(either, UNEXPLAINED_LARGE_LITERAL)],
            _ => vec![at(either, UNEXPLAINED)],
        }
    }

    fn charge(&self, costs: &mut [u32]) {
        for (cost, &fits) in costs.iter_mut().zip(&self.fits) {
            *cost += u32::from(!fits) * self.weight;
        }
    }
}

struct Ways {
    points: usize,
    /// From and to, in ascending order.
    moves: Vec<(usize, usize)>,
}

impl Ways {
    fn new(code: &Bytecode) -> Self {
        let moves = (0..code.count()).flat_map(|index| {
            let onwards = (code.successors(index)).map(move |next| (2 * index + 1, 2 * next));
            [(2 * index, 2 * index + 1)].into_iter().chain(onwards)
        });
        Self {
            points: 2 * code.count(),
            moves: moves.collect(),
        }
    }

    /// For each point, the cost of the cheapest way that passes it between these two rows.
    fn through(&self, earlier: &[Evidence], later: &[Evidence]) -> Vec<u32> {
        let backwards = self.moves.iter().rev().map(|&(from, to)| (to, from));
        let arriving = self.follow(earlier.iter(), self.moves.iter().copied());
        let leaving = self.follow(later.iter().rev(), backwards);
        arriving.iter().zip(leaving).map(|(a, b)| a + b).collect()
    }

    fn follow<'a>(
        &self,
        row: impl Iterator<Item = &'a Evidence>,
        moves: impl Iterator<Item = (usize, usize)> + Clone,
    ) -> Vec<u32> {
        let mut costs = vec![0; self.points];
        for evidence in row {
            evidence.charge(&mut costs);
            let leap = least(&costs) + LEAP;
            costs.iter_mut().for_each(|cost| *cost = leap.min(*cost));
            // The second round goes on from the heads of loops.
            for (from, to) in moves.clone().chain(moves.clone()) {
                costs[to] = costs[to].min(costs[from] + 1);
            }
        }
        costs
    }
}

fn least(costs: &[u32]) -> u32 {
    costs.iter().copied().min().unwrap_or(0)
}

/// The line of the last clue `before` that is in its place, or else of the first one `after`.
/// `stored` is an opline that is right if it lies between the two.
pub(super) fn line(
    code: &Bytecode,
    before: &[Clue],
    after: &[Clue],
    stored: Option<usize>,
) -> Option<u32> {
    let evidence =
        |clues: &[Clue]| Vec::from_iter(clues.iter().flat_map(|&clue| Evidence::of(code, clue)));
    let mut row = evidence(before);
    let here = row.len();
    row.extend(evidence(after));
    (row.len() >= MIN_CLUES).then_some(())?;
    let ways = Ways::new(code);

    if let Some(index) = stored {
        let costs = ways.through(&row[..here], &row[here..]);
        if least(&costs[2 * index..][..2]) == least(&costs) {
            return Some(code.line(index));
        }
    }
    for nearest in (0..here).rev().take(MAX_PASSED_OVER).chain([here]) {
        let clue = row.get(nearest)?;
        let mut costs = ways.through(&row[..nearest], &row[nearest + 1..]);
        clue.charge(&mut costs);
        let (costs, cheapest) = (&costs, least(&costs));
        let within = |margin| {
            (0..ways.points).filter(move |&at| clue.fits[at] && costs[at] <= cheapest + margin)
        };
        if within(0).next().is_some() {
            return only(within(MARGIN).map(|point| code.line(point / 2)));
        }
    }
    None
}
