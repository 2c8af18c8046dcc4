//! A call tree in Pyroscope's layout. Each depth has its nodes from left to right. A node is three
//! numbers for each profile (the gap before it, its total and its own time), and its name's index.

use indexmap::IndexSet;
use profiler_model::Profile;
use profiler_model::format::{FlameGraph, Options};
use rustc_hash::FxHashMap;

use super::messages::{Flame, Level};

const ROOT: &str = "total";
/// Stands for a node's children that are too small to keep.
pub(super) const OTHER: &str = "other";

struct Node<'a, const N: usize> {
    name: &'a str,
    totals: [u64; N],
    children: Vec<usize>,
}

/// The total at which a node is not among the `count` largest.
pub(super) fn too_small(mut totals: Vec<u64>, count: usize) -> u64 {
    totals.sort_unstable_by(|a, b| b.cmp(a));
    totals.get(count).copied().unwrap_or(0)
}

fn sum<const N: usize>(a: [u64; N], b: [u64; N]) -> [u64; N] {
    std::array::from_fn(|side| a[side].saturating_add(b[side]))
}

fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

/// One tree for all, in which a node's children differ by name. The root is first.
fn merge<'a, const N: usize>(
    profiles: [&Profile; N],
    graphs: &'a [FlameGraph; N],
) -> Vec<Node<'a, N>> {
    let root = Node {
        name: ROOT,
        totals: profiles.map(|it| it.measure.amount(it.total())),
        children: Vec::new(),
    };
    let (mut nodes, mut known) = (vec![root], FxHashMap::default());
    for (side, graph) in graphs.iter().enumerate() {
        let mut path = vec![0];
        for (depth, name, total) in graph.nodes() {
            path.truncate(depth + 1);
            let node = *known.entry((path[depth], name)).or_insert_with(|| {
                let node = nodes.len();
                nodes[path[depth]].children.push(node);
                nodes.push(Node {
                    name,
                    totals: [0; N],
                    children: Vec::new(),
                });
                node
            });
            let sum = &mut nodes[node].totals[side];
            *sum = sum.saturating_add(profiles[side].measure.amount(total));
            path.push(node);
        }
    }
    nodes
}

/// About the `max_nodes` largest nodes are kept. Two profiles give their difference.
pub(super) fn convert<const N: usize>(profiles: [&Profile; N], max_nodes: usize) -> Flame {
    let graphs = profiles.map(|it| FlameGraph::new(it, Options::default()));
    let nodes = merge(profiles, &graphs);
    let size = |node: &Node<'_, N>| node.totals.into_iter().max().unwrap_or(0);
    let too_small = too_small(nodes.iter().map(size).collect(), max_nodes);

    let (mut flame, mut names) = (Flame::default(), IndexSet::new());
    // Each with its name, its start, its total and its children.
    let mut row = vec![(ROOT, [0; N], nodes[0].totals, &nodes[0].children[..])];
    while !row.is_empty() {
        let (mut level, mut ends) = (Level::default(), [0; N]);
        for (name, starts, totals, children) in std::mem::take(&mut row) {
            let (mut inner, mut dropped) = ([0; N], [0; N]);
            for child in children.iter().map(|&child| &nodes[child]) {
                if size(child) > too_small {
                    row.push((
                        child.name,
                        sum(starts, inner),
                        child.totals,
                        &child.children,
                    ));
                    inner = sum(inner, child.totals);
                } else {
                    dropped = sum(dropped, child.totals);
                }
            }
            if dropped != [0; N] {
                row.push((OTHER, sum(starts, inner), dropped, &[]));
            }
            for (side, inner) in sum(inner, dropped).into_iter().enumerate() {
                let own = totals[side].saturating_sub(inner);
                let gap = starts[side].saturating_sub(ends[side]);
                level.values.extend([gap, totals[side], own].map(signed));
                flame.max_self = flame.max_self.max(signed(own));
            }
            level.values.push(names.insert_full(name).0 as i64);
            ends = sum(starts, totals);
        }
        flame.levels.push(level);
    }
    flame.names = names.into_iter().map(String::from).collect();
    flame.total = signed(nodes[0].totals.into_iter().fold(0, u64::saturating_add));
    if let [left, right] = nodes[0].totals[..] {
        (flame.left_ticks, flame.right_ticks) = (signed(left), signed(right));
    }
    flame
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(max_nodes: usize) -> Vec<String> {
        let folded = b"a;b 4\na;c;d 1\na;e 1\na 2\nf;g 3\n";
        let flame = convert(
            [&profiler_model::format::read(folded, "").unwrap()[0]],
            max_nodes,
        );
        let node = |it: &[i64]| {
            format!(
                "+{} {} {}/{}",
                it[0], flame.names[it[3] as usize], it[2], it[1]
            )
        };
        let level = |level: &Level| Vec::from_iter(level.values.chunks(4).map(node)).join(", ");
        flame.levels.iter().map(level).collect()
    }

    #[test]
    fn children_lie_under_their_parents() {
        let expected = [
            "+0 total 0/11",
            "+0 a 2/8, +0 f 0/3",
            "+0 b 4/4, +0 c 0/1, +0 e 1/1, +2 g 3/3",
            "+4 d 1/1",
        ];
        assert_eq!(levels(100), expected);
    }

    #[test]
    fn small_nodes_are_summed() {
        let expected = [
            "+0 total 0/11",
            "+0 a 2/8, +0 f 0/3",
            "+0 b 4/4, +0 other 2/2, +2 g 3/3",
        ];
        assert_eq!(levels(5), expected);
    }
}
