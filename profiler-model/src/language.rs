//! The language of a frame.

/// What kind of code a frame runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Language {
    #[default]
    Native,
    Kernel,
    Go,
    Php,
    Python,
    JavaScript,
    Wasm,
    Java,
    Dotnet,
    Ruby,
    /// Generated code whose source language is unknown.
    Jit,
    /// Any other interpreter.
    Other,
    Perl,
    /// Erlang, Elixir and the other languages of that virtual machine.
    Beam,
    Lua,
    LuaJit,
}

impl Language {
    /// Every language.
    pub const ALL: &[Self] = &[
        Self::Native,
        Self::Kernel,
        Self::Go,
        Self::Php,
        Self::Python,
        Self::JavaScript,
        Self::Wasm,
        Self::Java,
        Self::Dotnet,
        Self::Ruby,
        Self::Jit,
        Self::Other,
        Self::Perl,
        Self::Beam,
        Self::Lua,
        Self::LuaJit,
    ];

    /// The value of OpenTelemetry's `profile.frame.type` attribute.
    pub fn frame_type(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Go => "go",
            Self::Php => "php",
            Self::Python => "cpython",
            Self::JavaScript => "v8js",
            Self::Wasm => "wasm",
            Self::Java => "jvm",
            Self::Dotnet => "dotnet",
            Self::Ruby => "ruby",
            Self::Jit => "jit",
            Self::Other => "other",
            Self::Perl => "perl",
            Self::Beam => "beam",
            Self::Lua => "lua",
            Self::LuaJit => "luajit",
        }
    }

    /// For formats that give only a frame's file.
    pub(crate) fn of_file(file: &str) -> Self {
        match file.rsplit_once('.').map_or("", |it| it.1) {
            "go" => Self::Go,
            "py" => Self::Python,
            "php" => Self::Php,
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "tsx" => Self::JavaScript,
            "java" | "kt" | "scala" | "clj" => Self::Java,
            "rb" => Self::Ruby,
            _ => Self::Native,
        }
    }

    /// The reverse of [`Self::frame_type`]. A type that is not known is [`Self::Other`];
    /// [`Tables::add_typed_location`](crate::Tables::add_typed_location) keeps its name.
    pub fn from_frame_type(frame_type: &str) -> Self {
        let mut all = Self::ALL.iter().copied();
        all.find(|language| language.frame_type() == frame_type)
            .unwrap_or(Self::Other)
    }
}
