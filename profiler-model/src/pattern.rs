//! A selector's regular expressions, compiled at a cost that is known beforehand.
//!
//! The compiler's size limit comes too late for Unicode classes, which are expanded and
//! case-folded first. Folding `[\s\S]` visits a million code points, so those are counted in the
//! syntax tree.

use std::sync::Arc;

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ast::{self, Ast, ClassSetBinaryOp, ClassSetItem, Flag, Flags};
use regex_syntax::hir::translate::TranslatorBuilder;
use regex_syntax::hir::{Hir, HirKind, Look};

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_SELECTOR_BYTES: usize = 16 << 20;
const MAX_CLASSES: usize = 256;
const MAX_FOLDED_CLASSES: usize = 16;
const CACHE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    /// Shared, because a clone would get a search cache of its own.
    regex: Arc<Regex>,
    /// The characters and classes in it, with repetitions written out.
    positions: usize,
}

/// What the patterns of one selector have cost so far.
#[derive(Default)]
pub(crate) struct Spent {
    classes: usize,
    folded_classes: usize,
    bytes: usize,
}

impl Pattern {
    /// It matches whole values. The error is one line, and follows the words "the pattern".
    pub fn new(text: &str, spent: &mut Spent) -> Result<Self, String> {
        let invalid = |cause: &dyn std::fmt::Display, span: &ast::Span| {
            let position = text[..span.start.offset].chars().count() + 1;
            format!("is not valid: {cause}, at character {position}")
        };
        let tree = ast::parse::Parser::new().parse(text);
        let tree = tree.map_err(|error| invalid(error.kind(), error.span()))?;
        let Ok(census) = ast::visit(&tree, Census::default());
        spent.classes += census.classes;
        spent.folded_classes += if census.ignores_case { census.folds } else { 0 };
        if spent.classes > MAX_CLASSES {
            return Err(format!(
                "is too costly: a selector may have {MAX_CLASSES} classes such as \\w"
            ));
        } else if spent.folded_classes > MAX_FOLDED_CLASSES {
            return Err(format!(
                "is too costly: with (?i), a selector may have {MAX_FOLDED_CLASSES} classes that go beyond ASCII"
            ));
        }
        let mut translator = TranslatorBuilder::new().dot_matches_new_line(true).build();
        let body = translator.translate(text, &tree);
        let body = body.map_err(|error| invalid(error.kind(), error.span()))?;
        let whole = Hir::concat(vec![Hir::look(Look::Start), body, Hir::look(Look::End)]);
        let config = Regex::config()
            .which_captures(WhichCaptures::Implicit)
            .auto_prefilter(false)
            .onepass(false)
            .backtrack(false)
            .dfa(false)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .hybrid_cache_capacity(CACHE_BYTES);
        let too_large = || "is too costly: it is over the size limit once compiled".to_owned();
        let regex = Regex::builder().configure(config).build_from_hir(&whole);
        let pattern = Self {
            regex: regex.map_err(|_| too_large())?.into(),
            positions: positions(&whole),
        };
        spent.bytes += pattern.bytes();
        (spent.bytes <= MAX_SELECTOR_BYTES)
            .then_some(pattern)
            .ok_or_else(too_large)
    }

    pub fn is_match(&self, value: &str) -> bool {
        self.regex.is_match(value)
    }

    /// Its memory, with that of a search.
    pub fn bytes(&self) -> usize {
        3 * self.regex.memory_usage() + 2 * CACHE_BYTES
    }

    /// At worst, every position is tried at every byte.
    pub fn steps(&self, value: &str) -> usize {
        self.positions.saturating_mul(value.len())
    }
}

/// The parser limits the depth.
fn positions(hir: &Hir) -> usize {
    let inner = hir.kind().subs().iter().map(positions);
    let inner = inner.fold(0, usize::saturating_add);
    match hir.kind() {
        HirKind::Literal(text) => text.0.len(),
        HirKind::Repetition(repeat) => {
            inner.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize)
        }
        _ => inner.max(1),
    }
}

#[derive(Default)]
struct Census {
    classes: usize,
    /// The classes beyond ASCII that would be case-folded.
    folds: usize,
    ignores_case: bool,
    /// The open bracket has something beyond ASCII, and has been counted.
    is_wide: bool,
}

impl Census {
    fn flags(&mut self, flags: &Flags) {
        self.ignores_case |= flags.flag_state(Flag::CaseInsensitive) == Some(true);
    }

    fn widen(&mut self) {
        self.folds += usize::from(!std::mem::replace(&mut self.is_wide, true));
    }
}

impl ast::Visitor for Census {
    type Output = Self;
    type Err = std::convert::Infallible;

    fn finish(self) -> Result<Self, Self::Err> {
        Ok(self)
    }

    fn visit_pre(&mut self, tree: &Ast) -> Result<(), Self::Err> {
        match tree {
            Ast::Flags(set) => self.flags(&set.flags),
            Ast::Group(group) => group.flags().into_iter().for_each(|it| self.flags(it)),
            Ast::ClassPerl(_) => self.classes += 1,
            Ast::ClassUnicode(_) => {
                self.classes += 1;
                self.folds += 1;
            }
            Ast::ClassBracketed(_) => self.is_wide = false,
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Self::Err> {
        match item {
            ClassSetItem::Perl(_) => self.classes += 1,
            ClassSetItem::Unicode(_) | ClassSetItem::Bracketed(_) => {
                self.classes += 1;
                self.folds += 1;
            }
            ClassSetItem::Range(range) if !range.end.c.is_ascii() => {}
            ClassSetItem::Ascii(class) if class.negated => {}
            _ => return Ok(()),
        }
        self.widen();
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ClassSetBinaryOp) -> Result<(), Self::Err> {
        self.classes += 1;
        self.folds += 2;
        Ok(())
    }
}
