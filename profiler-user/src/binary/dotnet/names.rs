//! A method's full name, as in `Shop.Cart<TItem>.Line.Price<TMoney>`.

use super::Metadata;
use super::schema::{METHOD, METHOD_LIST, NESTED, PARAMETER, TYPE};
use crate::binary::source::Source;

const MAX_NESTING: usize = 16;
const MAX_PARAMETERS: usize = 64;

/// The method that the compiler has made a state machine for, from the type's name: `<Fetch>d__3`,
/// or `<<Main>b__0>d` for a lambda. F# has no such types.
fn starter(type_name: &str) -> Option<String> {
    let (method, kind) = type_name.strip_prefix('<')?.rsplit_once('>')?;
    // A type's name cannot hold the dots of an explicit implementation of an interface.
    (!method.is_empty() && (kind == "d" || kind.starts_with("d__")))
        .then(|| method.replace('-', "."))
}

impl Metadata {
    /// `MoveNext` of an `async` method or an iterator gets the name of that method.
    pub fn method_name(&self, source: &dyn Source, row: u32) -> Option<String> {
        let own = self.text(source, self.row(source, METHOD, row)?[3])?;
        let is_step = own == "MoveNext";
        let mut parts = vec![own + &self.parameters(source, row << 1 | 1, MAX_PARAMETERS)?];
        // Emitted code may define its types' methods in any order, and then has a list of them.
        let place = match self.rows(METHOD_LIST) {
            0 => row,
            _ => self.find(source, (METHOD_LIST, 0), row, 1)?.first()?.0,
        };
        let mut owner = self.count_below(source, (TYPE, 5), place.checked_add(1)?)?;
        for depth in 0..MAX_NESTING {
            let [_, name, namespace, ..] = self.row(source, TYPE, owner)?;
            let name = self.text(source, name)?;
            let counted =
                (name.rsplit_once('`')).and_then(|(name, n)| Some((name, n.parse().ok()?)));
            let (name, count) = counted.unwrap_or((name.as_str(), 0));
            let parameters = self.parameters(source, owner << 1, count)?;
            match starter(name).filter(|_| is_step && depth == 0) {
                Some(method) => parts[0] = method + &parameters,
                None => parts.push(format!("{name}{parameters}")),
            }
            let Some(&(_, [_, outer, ..])) = self.find(source, (NESTED, 0), owner, 1)?.first()
            else {
                parts.extend(self.text(source, namespace).filter(|it| !it.is_empty()));
                parts.reverse();
                return Some(parts.join("."));
            };
            owner = outer;
        }
        None
    }

    /// The last `count` of an owner's generic parameters. A nested type repeats its outer types' first.
    fn parameters(&self, source: &dyn Source, owner: u32, count: usize) -> Option<String> {
        if count == 0 {
            return Some(String::new());
        }
        let rows = self.find(source, (PARAMETER, 2), owner, MAX_PARAMETERS)?;
        let own = rows[rows.len().saturating_sub(count)..].iter();
        let names: Option<Vec<_>> = own.map(|(_, row)| self.text(source, row[3])).collect();
        Some(match names?.join(",") {
            names if names.is_empty() => names,
            names => format!("<{names}>"),
        })
    }
}
