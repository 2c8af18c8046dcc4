//! A call tree in Pyroscope's layout. Each depth has four numbers for each node, from left to right:
//! the gap before it, its total, its own time, and the index of its name.

use indexmap::IndexSet;
use profiler_model::Profile;
use profiler_model::format::{FlameGraph, Options};

use super::messages::{Flame, Level};

const ROOT: &str = "total";
/// Stands for a node's children that are too small to keep.
const OTHER: &str = "other";

struct Node<'a> {
    depth: usize,
    name: &'a str,
    total: i64,
}

/// About the `max_nodes` largest nodes are kept.
pub(super) fn convert(profile: &Profile, max_nodes: usize) -> Flame {
    let weigh = |value| i64::try_from(profile.measure.amount(value)).unwrap_or(i64::MAX);
    let graph = FlameGraph::new(profile, Options::default());
    let nodes = graph
        .nodes()
        .map(|(depth, name, total)| (depth + 1, name, total));
    let nodes = [(0, ROOT, profile.total())].into_iter().chain(nodes);
    let nodes = Vec::from_iter(nodes.map(|(depth, name, total)| Node {
        depth,
        name,
        total: weigh(total),
    }));
    let mut totals = Vec::from_iter(nodes.iter().map(|node| node.total));
    totals.sort_unstable_by(|a, b| b.cmp(a));
    let too_small = totals.get(max_nodes).map_or(0, |&total| total);

    let mut layout = Layout::default();
    for node in &nodes {
        if node.depth == 0 || node.total > too_small {
            layout.close_to(node.depth);
            layout.open(node.name, node.total);
        } else if node.depth <= layout.path.len() {
            layout.close_to(node.depth);
            let parent = &mut layout.path[node.depth - 1];
            parent.dropped = parent.dropped.saturating_add(node.total);
        }
    }
    layout.close_to(0);
    Flame {
        names: layout.names.into_iter().map(String::from).collect(),
        levels: layout.levels.into_iter().map(|(level, _)| level).collect(),
        total: nodes[0].total,
        max_self: layout.max_self,
    }
}

/// A node whose children are still coming.
struct Open {
    name: i64,
    start: i64,
    total: i64,
    /// The sums of its children so far that are kept, and that are not.
    kept: i64,
    dropped: i64,
}

#[derive(Default)]
struct Layout<'a> {
    names: IndexSet<&'a str>,
    /// With where the last node of each ends.
    levels: Vec<(Level, i64)>,
    path: Vec<Open>,
    max_self: i64,
}

impl<'a> Layout<'a> {
    fn open(&mut self, name: &'a str, total: i64) {
        let start = self.path.last_mut().map_or(0, |parent| {
            let start = parent.start.saturating_add(parent.kept);
            parent.kept = parent.kept.saturating_add(total);
            start
        });
        self.path.push(Open {
            name: self.names.insert_full(name).0 as i64,
            start,
            total,
            kept: 0,
            dropped: 0,
        });
        if self.levels.len() < self.path.len() {
            self.levels.push(Default::default());
        }
    }

    fn close_to(&mut self, depth: usize) {
        while self.path.len() > depth {
            let dropped = self
                .path
                .last_mut()
                .map_or(0, |node| std::mem::take(&mut node.dropped));
            if dropped > 0 {
                self.open(OTHER, dropped);
            }
            let Some(node) = self.path.pop() else { return };
            let (own, (level, end)) = (node.total - node.kept, &mut self.levels[self.path.len()]);
            level
                .values
                .extend([node.start - *end, node.total, own, node.name]);
            *end = node.start.saturating_add(node.total);
            self.max_self = self.max_self.max(own);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(max_nodes: usize) -> Vec<String> {
        let folded = b"a;b 4\na;c;d 1\na;e 1\na 2\nf;g 3\n";
        let flame = convert(
            &profiler_model::format::read(folded, "").unwrap()[0],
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
