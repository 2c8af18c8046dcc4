//! .NET is not read on arm64. This is only what every named frame has room for.

mod statement;

pub(crate) use self::statement::Statement;
