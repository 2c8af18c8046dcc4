//! A map for a script that was printed anew from its file, by a runtime that keeps its own map to
//! itself. Printing drops comments and types and moves line ends, but keeps the other tokens:
//!
//! ```text
//! file     4  function price(cart: Cart): number {        script   2  function price(cart) {
//!          5    // Before tax.                                     3    return cart.items.reduce(add, 0);
//!          6    return cart.items
//!          7      .reduce(add, 0);
//! ```
//!
//! Whole statements may move too, as classes do to the top. So a few tokens in a row that occur just
//! once in each text are paired first. Then the pairs spread to equal neighbours, and what is left
//! between two of them is treated alike. A token that has no partner has no line.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::Point;

const MAX_TOKENS: usize = 2 << 20;
/// How many tokens in a row make a pair in the whole text.
const ANCHOR_TOKENS: usize = 3;
/// If fewer of the script's tokens are in the file, it is another file's.
const MIN_SHARE: f64 = 0.5;
/// Printing changes these: `true` becomes `!0`, and statements are joined by commas.
const UNSTABLE: &[&str] = &[
    "\"",
    "'",
    "`",
    "\\",
    ";",
    ",",
    "{",
    "}",
    "!",
    "0",
    "1",
    "true",
    "false",
    "void",
    "undefined",
    "const",
    "let",
    "var",
];
const UNPAIRED: u32 = u32::MAX;

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '$')
}

/// The length of a literal up to its closing mark. Only a template goes past the end of its line.
fn literal(text: &str, mark: char) -> usize {
    let (mut is_escaped, mut is_in_class) = (false, false);
    let end = text.char_indices().skip(1).find(|&(_, letter)| {
        if std::mem::replace(&mut is_escaped, letter == '\\') {
            is_escaped = false;
            return false;
        }
        is_in_class = mark == '/' && (letter == '[' || is_in_class && letter != ']');
        (letter == mark && !is_in_class) || (letter == '\n' && mark != '`')
    });
    end.map_or(text.len(), |(at, _)| at + 1)
}

/// Words and signs, without comments and without what is [`UNSTABLE`].
fn tokens(text: &str) -> impl Iterator<Item = (Point, &str)> {
    let (mut at, mut point, mut literal_end, mut last) = (0, (1, 0), 0, "(");
    let all = std::iter::from_fn(move || {
        let rest = &text[at..];
        let (first, is_code) = (rest.chars().next()?, at >= literal_end);
        let (length, is_kept) = match first {
            '/' if is_code && rest.starts_with("//") => {
                (rest.find('\n').unwrap_or(rest.len()), false)
            }
            '/' if is_code && rest.starts_with("/*") => {
                (rest.find("*/").map_or(rest.len(), |end| end + 2), false)
            }
            _ if is_word(first) => (rest.find(|it| !is_word(it)).unwrap_or(rest.len()), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        let (start, token) = (point, &rest[..length]);
        let follows_value =
            last.ends_with(|it| is_word(it) || ")]}<\"'`".contains(it)) && last != "return";
        if is_code && (matches!(token, "\"" | "'" | "`") || (token == "/" && !follows_value)) {
            literal_end = at + literal(rest, first);
        }
        if is_kept {
            last = token;
        }
        for (index, letter) in token.char_indices() {
            point = match super::ends_line(letter, &rest[index + letter.len_utf8()..]) {
                true => (point.0 + 1, 0),
                false => (point.0, point.1 + letter.len_utf16() as u32),
            };
        }
        at += length;
        Some((is_kept && !UNSTABLE.contains(&token)).then_some((start, token)))
    });
    all.flatten()
}

/// The hashes of the script's tokens and of the file's, and the number of each one's partner.
struct Pairs {
    tokens: [Vec<u32>; 2],
    partners: [Vec<u32>; 2],
}

impl Pairs {
    /// Pairs two tokens, if they are equal and free.
    fn join(&mut self, [ours, theirs]: [usize; 2]) {
        let is_free = |side: usize, at| self.partners[side].get(at) == Some(&UNPAIRED);
        if is_free(0, ours) && is_free(1, theirs) && self.tokens[0][ours] == self.tokens[1][theirs]
        {
            (self.partners[0][ours], self.partners[1][theirs]) = (theirs as u32, ours as u32);
        }
    }

    fn pair_within(&mut self, ranges: [Range<usize>; 2], width: usize) {
        let runs = |side: usize| {
            let windows = self.tokens[side][ranges[side].clone()].windows(width);
            let hashes = windows.map(|run| FxBuildHasher.hash_one(run) as u32);
            hashes
                .zip(ranges[side].start as u32..)
                .map(move |(hash, at)| (hash, (side as u32) << 31 | at))
        };
        let mut all = Vec::from_iter(runs(0).chain(runs(1)));
        all.sort_unstable();
        for same in all.chunk_by(|a, b| a.0 == b.0) {
            if let [(_, ours @ ..0x8000_0000), (_, theirs @ 0x8000_0000..)] = *same {
                let starts = [ours as usize, (theirs ^ 1 << 31) as usize];
                if self.tokens[0][starts[0]..][..width] == self.tokens[1][starts[1]..][..width] {
                    self.join(starts.map(|start| start + width / 2));
                }
            }
        }
        let near = ranges[0].start.saturating_sub(1)..self.tokens[0].len().min(ranges[0].end + 1);
        let steps = (near.clone().map(|at| (at, 1))).chain(near.rev().map(|at| (at, -1)));
        for (ours, step) in steps {
            let pair = [ours, self.partners[0][ours] as usize];
            self.join(pair.map(|at| at.wrapping_add_signed(step)));
        }
    }

    /// The free tokens between two pairs that are neighbours in both texts.
    fn gaps(&self) -> Vec<[Range<usize>; 2]> {
        let paired = |side: usize| {
            let all = self.partners[side].iter().enumerate();
            all.filter(|it| *it.1 != UNPAIRED)
                .map(|(at, &partner)| (at, partner as usize))
        };
        let is_free =
            |range: Range<usize>| self.partners[1][range].iter().all(|&it| it == UNPAIRED);
        let neighbours = paired(0).zip(paired(0).skip(1));
        let gaps = neighbours.map(|(before, after)| [before.0 + 1..after.0, before.1 + 1..after.1]);
        gaps.filter(|gap| !gap[0].is_empty() && !gap[1].is_empty() && is_free(gap[1].clone()))
            .collect()
    }
}

/// Where in `script` each line of `file` takes over, in ascending order. The line 0 stands for none.
pub(super) fn lines(script: &str, file: &str) -> Result<Vec<(Point, u32)>, String> {
    let read = |text| {
        tokens(text)
            .take(MAX_TOKENS + 1)
            .map(|it| (it.0, FxBuildHasher.hash_one(it.1) as u32))
    };
    let (points, ours): (Vec<Point>, Vec<u32>) = read(script).unzip();
    let (lines, theirs): (Vec<u32>, Vec<u32>) = read(file).map(|it| (it.0.0, it.1)).unzip();
    if points.len().max(lines.len()) > MAX_TOKENS {
        return Err(format!("it has more than {MAX_TOKENS} tokens"));
    }
    let counts = [points.len(), lines.len()];
    let mut pairs = Pairs {
        tokens: [ours, theirs],
        partners: counts.map(|count| vec![UNPAIRED; count]),
    };
    pairs.pair_within(counts.map(|count| 0..count), ANCHOR_TOKENS);
    for width in [ANCHOR_TOKENS, 1, 1] {
        for gap in pairs.gaps() {
            pairs.pair_within(gap, width);
        }
    }
    let found = pairs.partners[0]
        .iter()
        .map(|&it| lines.get(it as usize).map_or(0, |&line| line));
    if (found.clone().filter(|&line| line != 0).count() as f64) < MIN_SHARE * points.len() as f64 {
        return Err("the script has changed on disk".into());
    }
    let mut rows = Vec::<(Point, u32)>::new();
    for ((line, column), original) in points.into_iter().zip(found) {
        match rows.last() {
            Some(&((last, _), known)) if last == line && known == original => {}
            Some(&((last, _), _)) if last == line => rows.push(((line, column), original)),
            _ => rows.push(((line, 0), original)),
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_types_and_line_ends_do_not_count() {
        let file = "// price(cart)\nconst url = 'http://a', re = /[/*]/;\r\n\n\
                    function price(cart: Cart): number {\n  /* return cart.items */\n  \
                    return cart.items\n    .reduce(add, 0);\n}\n";
        let script = "const url = \"http://a\", re = /[/*]/;\nfunction price(cart) {\n  \
                      return cart.items.reduce(add, 0);\n  added()\n}\n";
        let rows = lines(script, file).unwrap();
        let at = |point| rows[rows.partition_point(|row| row.0 <= point) - 1].1;
        assert_eq!(
            [(1, 0), (2, 14), (3, 2), (3, 26), (4, 2)].map(at),
            [2, 4, 6, 7, 0]
        );
        assert!(lines(script, "something else entirely").is_err());
    }

    #[test]
    fn a_statement_that_has_moved_keeps_its_lines() {
        let file = "function a() { go(); }\nfunction b() { go(); }\nclass C {\n  m() { go(); }\n}";
        let script = "class C {\n  m() {\n    go();\n  }\n}\nfunction a() {\n  go();\n}\n\
                      function b() {\n  go();\n}";
        let found = Vec::from_iter(lines(script, file).unwrap().into_iter().map(|row| row.1));
        assert_eq!(found, [3, 4, 4, 1, 1, 2, 2]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_text_has_its_own_lines(text in "[a-c(){}/*'\"`\\\\\\[\\] \n\r\u{2028}é😀]{0,80}") {
            let text = format!("one two three\n{text}");
            prop_assert!(lines(&text, &text).unwrap().iter().all(|row| row.1 == row.0.0));
        }
    }
}
