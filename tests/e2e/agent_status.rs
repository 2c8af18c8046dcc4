//! The agent's metrics, health routes and logs.
