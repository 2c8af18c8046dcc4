//! A stack as one short line, such as `worker (cache.c:30) > rebuild (cache.c:22) > fsync`.

use super::Ownership;
use super::functions::Rank;
use super::identity::file_name;
use crate::{Ending, Language, StackId, Tables};

const MAX_FRAMES: usize = 6;
const MAX_NAME_BYTES: usize = 96;
/// Stands for frames that are left out.
const MORE: &str = "...";

/// Outermost first: the innermost frames of the user's own or, failing that, of scripts or of
/// libraries. With `with_call`, the function that they ended in follows.
pub fn outline(tables: &Tables, stack: StackId, with_call: bool) -> String {
    let (ownership, stack) = (Ownership::default(), &tables[stack]);
    let mut frames = Vec::new();
    for &id in &stack.locations {
        let location = &tables[id];
        if location.language == Language::Kernel || location.runtime_internal {
            continue;
        }
        for (frame, is_mine) in tables.frames(id).zip(ownership.of(tables, id)) {
            let rank = match frame.language {
                _ if !tables.is_named(id) => Rank::Kernel,
                _ if is_mine => Rank::Mine,
                language if language.is_script() => Rank::Script,
                _ => Rank::Native,
            };
            frames.push((frame, rank));
        }
    }
    let best = frames.iter().map(|it| it.1).max();
    let shown = Vec::from_iter((0..frames.len()).filter(|&at| Some(frames[at].1) == best));
    let short = |text: &str| text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned();
    let mut parts = Vec::new();
    if let Some(&innermost) = shown.first().filter(|_| with_call) {
        let mut below = frames[..innermost].iter().filter(|it| it.1 > Rank::Kernel);
        // Under a script comes its interpreter's way of calling. The innermost function says more.
        let call = match frames[innermost].0.language.is_script() {
            true => below.next(),
            false => below.next_back(),
        };
        parts.extend(call.map(|it| short(&it.0.name)));
    }
    for (index, &at) in shown.iter().enumerate().take(MAX_FRAMES) {
        if index > 0 && shown[index - 1] + 1 < at {
            parts.push(MORE.into());
        }
        let (frame, name) = (&frames[at].0, short(&frames[at].0.name));
        parts.push(match frame.line {
            0 => name,
            line => format!("{name} ({}:{line})", short(file_name(frame.file))),
        });
    }
    if shown.len() > MAX_FRAMES || stack.ending != Ending::Complete {
        parts.push(MORE.into());
    }
    parts.reverse();
    parts.join(" > ")
}
