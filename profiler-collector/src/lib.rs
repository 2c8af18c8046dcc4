//! Ingest, store, queries and the web UI.
