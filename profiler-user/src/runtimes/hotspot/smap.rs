//! The lines of Kotlin's inline functions.
//!
//! Kotlin numbers inlined code on from the last line of the file. The class's source map (JSR 45)
//! has a stratum that leads from each such line to the call:
//!
//! ```text
//! *S KotlinDebug
//! *L
//! 7#1:31,3        lines 31 to 33 stand for line 7
//! ```

use std::ops::Range;

#[derive(Default)]
pub(super) struct CallSites(Vec<(Range<u32>, u32)>);

/// `INPUT[#FILE][,REPEATS]:OUTPUT[,LINES]`
fn entry(text: &str) -> Option<(Range<u32>, u32)> {
    let pair = |text: &str| {
        let (first, count) = text.split_once(',').unwrap_or((text, "1"));
        Some((
            first.split('#').next()?.parse::<u32>().ok()?,
            count.parse::<u32>().ok()?,
        ))
    };
    let (input, output) = text.split_once(':')?;
    let ((line, repeats), (start, lines)) = (pair(input)?, pair(output)?);
    Some((start..start.checked_add(repeats.checked_mul(lines)?)?, line))
}

impl CallSites {
    pub fn parse(smap: &str) -> Self {
        let lines = smap.lines().skip_while(|line| *line != "*S KotlinDebug");
        let entries = lines.skip_while(|line| *line != "*L").skip(1);
        Self(entries.map_while(entry).collect())
    }

    pub fn original(&self, line: u32) -> u32 {
        let site = self.0.iter().find(|(inlined, _)| inlined.contains(&line));
        site.map_or(line, |site| site.1)
    }
}
