//! The kinds of line that `perf script` prints.
//!
//! `-F` can leave out any field, and a process's name can hold anything. What tells the fields
//! apart is their order, their punctuation and the widths that perf pads them to.

use crate::format::reader::is_number;

/// An address is padded to 16 columns, after a space.
const ADDRESS_WIDTH: usize = 17;
const PERIOD_WIDTH: usize = 10;
/// An id is padded to 5 columns or more.
const ID_WIDTH: usize = 5;
/// A sample's own fields lie within this many words. Those of a tracepoint may follow.
const MAX_WORDS: usize = 256;

/// The first line of a sample: `COMM PID/TID [CPU] MISC TIME: PERIOD EVENT: ADDRESS SYMBOL (DSO)`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Header<'a> {
    pub comm: &'a str,
    pub pid: &'a str,
    pub tid: &'a str,
    pub cpu: &'a str,
    /// Nanoseconds.
    pub time: Option<u64>,
    pub period: Option<u64>,
    /// Without its modifiers.
    pub event: &'a str,
    /// Where a sample without a call chain was taken.
    pub frame: Option<Frame<'a>>,
}

/// `ADDRESS SYMBOL+OFFSET (DSO)`, and the source line that may follow it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Frame<'a> {
    pub address: u64,
    pub name: &'a str,
    pub module: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub inlined: bool,
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    end: usize,
    /// With the spaces before it.
    width: usize,
}

fn words(line: &str) -> impl Iterator<Item = Word<'_>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let rest = line[end..].trim_ascii_start();
        let text = rest.split_ascii_whitespace().next()?;
        let width = line.len() - end - rest.len() + text.len();
        end += width;
        Some(Word { text, end, width })
    })
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

fn is_long_address(word: Word<'_>) -> bool {
    let has_digit = word.text.contains(|c: char| c.is_ascii_digit());
    word.text.len() >= 4 && has_digit && hex(word.text).is_some()
}

/// Where `EVENT: ADDRESS SYMBOL` has its address, in a line that lost its padding.
fn address_after_event(words: &[Word<'_>]) -> Option<usize> {
    let is_event = |text: &str| text.ends_with(':') && time(text).is_none();
    let index = words.iter().position(|word| is_event(word.text))?;
    // What follows a tracepoint is its arguments.
    let is_tracepoint = event(words[index].text).contains(':');
    let &[address, symbol, ..] = &words[index + 1..] else {
        return None;
    };
    // A process's name may end in a colon too, and then its id follows.
    let is_rest_of_header = |word: &Word<'_>| word.text.ends_with(':');
    let is_last = !words[index + 2..].iter().any(is_rest_of_header) && cpu(symbol.text).is_none();
    (!is_tracepoint && is_last && is_long_address(address)).then_some(index + 1)
}

/// `3950.336360:`
fn time(text: &str) -> Option<u64> {
    let (seconds, fraction) = text.strip_suffix(':')?.split_once('.')?;
    let scale = 10_u64.pow(9_usize.checked_sub(fraction.len())? as u32);
    let nanos = fraction.parse::<u64>().ok()? * scale;
    seconds
        .parse::<u64>()
        .ok()?
        .checked_mul(1_000_000_000)?
        .checked_add(nanos)
}

/// `[003]`
fn cpu(text: &str) -> Option<&str> {
    let digits = text.strip_prefix('[')?.strip_suffix(']')?;
    let zeros = digits.len() - digits.trim_start_matches('0').len();
    (is_number(digits) && digits.len() >= 3).then(|| &digits[zeros.min(digits.len() - 1)..])
}

/// `PID/TID`, or `TID`.
fn ids(word: Word<'_>) -> Option<(&str, &str)> {
    let is_id = |text| is_number(text) || text == "-1";
    match word.text.split_once('/') {
        Some((pid, tid)) => {
            (is_id(pid) && is_id(tid) && word.width > ID_WIDTH).then_some((pid, tid))
        }
        None => {
            let after_name = usize::from(word.end > word.width);
            (is_id(word.text) && word.width >= ID_WIDTH + after_name).then_some(("", word.text))
        }
    }
}

/// `cycles:ppp:` and `cpu/cycles/u:` are both `cycles`; `sched:sched_switch:` keeps both parts.
fn event(text: &str) -> &str {
    let text = text.trim_end_matches(':');
    let modifiers = |text: &str| text.chars().all(|c| "ukhpPGHSDIWeb".contains(c));
    let text = match text.rsplit_once(':') {
        Some((name, tail)) if modifiers(tail) => name,
        _ => text,
    };
    match text.split('/').collect::<Vec<_>>()[..] {
        [name, terms, _] if terms.contains('=') && !name.starts_with("cpu_") && name != "cpu" => {
            name
        }
        [_, name, _] if !name.is_empty() => name,
        _ => text,
    }
}

impl<'a> Header<'a> {
    pub fn parse(line: &'a str) -> Self {
        let mut header = Self::default();
        let mut words: Vec<_> = words(line).take(MAX_WORDS).collect();
        let is_address = |word: &Word<'_>| word.width >= ADDRESS_WIDTH && hex(word.text).is_some();
        if let Some(first) = words.iter().position(is_address) {
            // The `addr` field comes before `ip`.
            let last = words[first..]
                .iter()
                .take_while(|word| is_address(word))
                .last();
            header.frame = last.and_then(|word| Frame::parse(&line[word.end - word.width..]));
            words.truncate(first);
        } else if let Some(index) = address_after_event(&words) {
            header.frame = Frame::parse(&line[words[index - 1].end..]);
            words.truncate(index);
        }
        let timed = words.iter().position(|word| time(word.text).is_some());
        let after_time = timed.map_or(0, |index| index + 1);
        // Without a time, only the last word is surely not a part of the process's name.
        let first = if timed.is_some() {
            after_time
        } else {
            words.len().saturating_sub(1)
        };
        let mut named = (first..words.len()).take(2);
        if let Some(index) = named.find(|&index| words[index].text.ends_with(':')) {
            header.event = event(words[index].text);
            words.truncate(index);
        }
        if let Some(index) = timed {
            header.time = time(words[index].text);
            header.period = words
                .get(after_time)
                .and_then(|word| word.text.parse().ok());
            words.truncate(index);
        } else if let Some(word) =
            words.pop_if(|word| word.width >= PERIOD_WIDTH && is_number(word.text))
        {
            header.period = word.text.parse().ok();
        }
        if let [.., before, misc] = words[..]
            && misc.text.chars().all(|c| "KUHGgMESp".contains(c))
            && (cpu(before.text).is_some() || ids(before).is_some())
        {
            words.pop();
        }
        if let Some(number) = words.last().and_then(|word| cpu(word.text)) {
            header.cpu = number;
            words.pop();
        }
        if let Some(ids) = words.last().copied().and_then(ids) {
            (header.pid, header.tid) = ids;
            words.pop();
        }
        header.comm = line[..words.last().map_or(0, |word| word.end)].trim();
        header
    }

    /// Whether it has a field that other text is unlikely to have.
    pub fn is_certain(&self) -> bool {
        self.time.is_some() || self.frame.is_some() || !self.tid.is_empty()
    }
}

impl<'a> Frame<'a> {
    /// Whether `line` is indented as a call chain is: by a tab, or by the spaces that replaced one.
    pub fn is_indented(line: &str) -> bool {
        let wide = |word: Word<'_>| word.width > ADDRESS_WIDTH && hex(word.text).is_some();
        line.starts_with('\t') || words(line).next().is_some_and(wide)
    }

    /// Whether the first word is an address, and hardly the name of a program or a function.
    pub fn starts_with_long_address(line: &str) -> bool {
        words(line).next().is_some_and(is_long_address)
    }

    pub fn parse(line: &'a str) -> Option<Self> {
        let word = words(line).next()?;
        let mut frame = Self {
            address: hex(word.text)?,
            ..Self::default()
        };
        let mut rest = line[word.end..].trim_end();
        if let Some(text) = rest.strip_suffix(')') {
            let path = text.rfind(" (/").max(text.rfind(" (["));
            let word = || {
                text.rfind(" (")
                    .filter(|&at| !text[at + 2..].contains([' ', ')']))
            };
            if let Some(at) = path.or_else(word) {
                rest = &text[..at];
                match without_offset(&text[at + 2..]) {
                    "inlined" => frame.inlined = true,
                    "[unknown]" | "unknown" => {}
                    module => frame.module = module,
                }
            }
        }
        frame.name = match without_offset(rest.trim()) {
            "[unknown]" => "",
            name => name,
        };
        Some(frame)
    }

    /// Takes `line` if it is this frame's `srcline`: `  FILE:LINE` or `  DSO[ADDRESS]`.
    pub fn take_source(&mut self, line: &'a str) -> bool {
        let Some(text) = line.trim_end().strip_prefix("  ") else {
            return false;
        };
        let inlined = text.strip_suffix(" (inlined)");
        let text = inlined.unwrap_or(text);
        if text.starts_with(' ') || Header::parse(line).is_certain() {
            return false;
        }
        match text.rsplit_once(':') {
            Some(("??" | "", _)) => {}
            Some((file, line)) if is_number(line) => {
                (self.file, self.line) = (file, line.parse().unwrap_or(0));
            }
            _ if text.ends_with(']') || text.contains("+0x") => {}
            _ => return false,
        }
        self.inlined |= inlined.is_some();
        true
    }
}

fn without_offset(text: &str) -> &str {
    match text.rsplit_once("+0x") {
        Some((name, offset)) if hex(offset).is_some() => name,
        _ => text,
    }
}
