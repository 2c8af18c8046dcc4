//! TLS, tokens, and the Host and Origin checks.
