//! The request that a PHP process is serving, with its path as the client sent it.
//!
//! PHP's own `request_uri` will not do: behind a front controller it is always `/index.php`.

use super::entries::kind;
use super::plan::server;
use super::text::Name;
use super::{MAX_LABELS, Reader, field, phase, pointer};
use crate::memory::Memory;

/// `sapi_globals` starts with `server_context` and `request_info.request_method`.
const REQUEST_URI_AT: u64 = 48;
/// `php_struct.r` and `request_rec.the_request`, which an internal redirect leaves as it was.
const APACHE_REQUEST_AT: u64 = 8;
const REQUEST_LINE_AT: u64 = 48;
/// `fcgi_request.env.hash_table`
const TABLE_AT: u64 = 8296;
const TABLE_SLOTS: u64 = 128;

const VARIABLE: Name = Name::new("REQUEST_URI");
/// `FCGI_HASH_FUNC`, which takes the fourth letter, the last two and the length.
const HASH: u64 = 4 * b'U' as u64 + 16 * b'R' as u64 + 4 * b'I' as u64 + VARIABLE.1;

impl Reader {
    #[inline(always)]
    pub(super) fn open_php_request(&mut self, memory: &impl Memory) -> Option<()> {
        let php = self.plan.php;
        let globals = match php.is_thread_safe {
            0 => php.globals,
            _ => self.at.wrapping_add(pointer(memory, php.globals, 0u8)?),
        };
        // Between two requests, the pointers lead to what is left of the last.
        (field::<u8>(memory, globals, php.started)? == 1).then_some(())?;
        self.load(memory, globals, 0..2)?;
        let [context, mut method, ..] = self.words;
        (context != 0 && method != 0).then_some(())?;
        if php.server == server::APACHE {
            let request = pointer(memory, context, APACHE_REQUEST_AT)?;
            method = pointer(memory, request, REQUEST_LINE_AT)?;
        }
        (self.at, self.end) = (context, globals);
        self.begin_text(kind::METHOD, method, u64::MAX, phase::PHP_PATH);
        Some(())
    }

    #[inline(always)]
    pub(super) fn find_php_path(&mut self, memory: &impl Memory) -> Option<()> {
        let path = match self.plan.php.server {
            server::FAST_CGI => {
                self.at = pointer(memory, self.at, TABLE_AT + 8 * (HASH % TABLE_SLOTS))?;
                return self.go_to(phase::FAST_CGI);
            }
            server::APACHE => self.text.start.wrapping_add(self.text.length + 1),
            _ => pointer(memory, self.end, REQUEST_URI_AT)?,
        };
        self.begin_text(kind::PATH, path, u64::MAX, phase::SOURCE);
        Some(())
    }

    /// Looks at one `fcgi_hash_bucket`.
    #[inline(always)]
    pub(super) fn search_fast_cgi(&mut self, memory: &impl Memory) -> Option<()> {
        (self.at != 0 && self.index < MAX_LABELS).then_some(())?;
        self.load(memory, self.at, 0..5)?;
        let [hash_and_length, name, length, value, next] = self.words;
        if hash_and_length == HASH | VARIABLE.1 << 32 && VARIABLE.is_at(name, memory)? {
            self.begin_text(kind::PATH, value, (length as u32).into(), phase::SOURCE);
        }
        (self.at, self.index) = (next, self.index + 1);
        Some(())
    }
}
