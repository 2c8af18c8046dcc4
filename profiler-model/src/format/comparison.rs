//! Two profiles, compared, as a page or an image.

use std::io::{self, ErrorKind, Write};

use serde_json::Value;

use super::{Format, Options, Page, svg};
use crate::Profile;
use crate::analysis::{align, level};

/// Writes the viewer over both profiles ([`Format::Html`]) or a differential flame graph ([`Format::Svg`]).
///
/// `comparison` is the query API's `Comparison` of the two. An image takes only the title of `page`. HTML has a switch for runtime frames,
/// so its profiles should still have them.
pub fn write_comparison(
    format: Format,
    base: &Profile,
    new: &Profile,
    comparison: &Value,
    page: &Page,
    options: Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (mut base, new) = (base.clone(), &mut new.clone());
    level([&mut base, new]);
    align(&mut base, new);
    match format {
        Format::Html => page.write_against(Some((&base, comparison)), new, options, out),
        Format::Svg => svg::write_difference(&base, new, comparison, &page.title, options, out),
        _ => Err(io::Error::new(
            ErrorKind::InvalidInput,
            "a comparison can be written as .html or .svg",
        )),
    }
}
