//! The agent and its spool, while collectors and networks fail.
